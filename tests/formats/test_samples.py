"""Everything that a release stores, as that release wrote it. Every later release must go on from it."""

import json
import os
import shutil
import sqlite3
import struct
import subprocess
import sys
import tarfile
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from safetensors.numpy import load_file

import gradledger_chaincode
from gradledger import datasets, job, ledger, stats
from gradledger.audit import audit
from gradledger.datasets.recognising import open_registered
from gradledger.datasets.source import Source
from gradledger.doping.ledger import stored_samples, submit
from gradledger.errors import InputError
from gradledger.exchange.exporting import export_ledger
from gradledger.exchange.releases import pull
from gradledger.ledger import handover
from gradledger.org import Admin
from gradledger.provenance import verify_model
from gradledger.session import Session
from gradledger.tensors.digests import digest_of_file
from gradledger_chaincode.learning.keys import KINDS
from gradledger_network import runtimes
from gradledger_network.admin import nodes
from gradledger_network.admin.changes import current_config
from gradledger_network.folder import NetworkFolder
from gradledger_network.host.ports import pick_ports
from gradledger_network.layout.passphrases import PASSPHRASE_FILE
from tests.formats.documents import check_documents
from tests.support.cli import run
from tests.support.private_jobs import PRIVATE_ORGS, manifests_of

LEARNING = "network/private/org1/learning/main"
SAMPLES = sorted(Path(__file__).parent.glob("sample-*.tar.xz"))
UNRELEASED = {"halfway", "tuning", "deserted"}
later_samples = pytest.mark.parametrize("root", SAMPLES[1:], indirect=True, ids=lambda path: path.name)


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def root(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    move_to_free_ports(NetworkFolder.open(tmp_path / "network"))
    return tmp_path


def move_to_free_ports(folder):
    topology, ports = folder.topology, iter(pick_ports(2 * len(folder.nodes())))

    def moved(node):
        free = {"port": next(ports), "operations_port": next(ports)}
        return replace(node, **free, admin_port=0, callback_port=0, chaincode_ports={})

    members = {
        name: replace(each, nodes=tuple(map(moved, each.nodes))) for name, each in topology.members.items()
    }
    folder.save(replace(topology, members=members))


@contextmanager
def running(root):
    """Yields a session of org1."""
    folder = NetworkFolder.open(root / "network")
    runtimes.up(folder, tied=True)
    try:
        for org, port in zip(PRIVATE_ORGS, pick_ports(2), strict=True):
            with Session(folder.path, org, role="admin") as admin:
                job.set_address(admin, f"127.0.0.1:{port}")
        with Session(folder.path, "org1") as session:
            yield session
    finally:
        runtimes.down(folder)


def audited_jobs(export):
    report = audit(export)
    assert report.ok, str(report)
    return {job["name"]: job for job in report.to_json()["jobs"]}


def verdicts(export):
    return {name: job["release"] and job["release"]["verdict"] for name, job in audited_jobs(export).items()}


def test_the_whole_sample_goes_on_working(root):
    from tests.formats.jobs import train_all

    stored_verdicts = verdicts(root / "export")
    assert stored_verdicts.items() >= {"released": "recomputed", "halfway": None}.items()
    assert all(stored_verdicts[name] == "recomputed" for name in stored_verdicts.keys() - UNRELEASED)
    with running(root) as session:
        stored = stored_samples(session).drop("ledger_hash")
        assert len(stored) == 3 and submit(session, stored)["known"] == 3
        assert submit(session, stored[:1].with_columns(date=pl.lit("2025-01-15")))["added"] == 1
        assert len(stored_samples(session)) == 4
        released = pull(session, "released", root / "model.safetensors")
        assert verify_model(released.path, root / "export").ok
        if released.spec.format == 1:  # A later file describes itself too.
            assert digest_of_file(released.path) == released.release.model

        before = manifests_of(session, "halfway")
        train_all(root, "halfway")
        after = manifests_of(session, "halfway")
        assert (len(before), len(after), after[:2]) == (2, 5, before)
        assert after[2]["spent"]["steps"] > before[1]["spent"]["steps"]
        assert export_ledger(session, root / "export").new_blocks
    assert verdicts(root / "export") == stored_verdicts | {"halfway": "recomputed"}


@later_samples
def test_the_documents_statistics_and_parcels_of_a_later_sample_open(root):
    with running(root) as session:
        check_documents(root)
        assert "orderer" in json.dumps(
            Admin(root / "network", "org1").show(root / "documents/add-orderer.json")
        )
        described = stats.show(session, "described").to_json()
        assert len(described["columns"]) == 3 and described["count"]["value"] == pytest.approx(400, abs=60)
        with Session(root / "network", "org2") as other:
            parcel = handover.fetch(other, "update-keys")
        assert parcel and all(path.read_bytes() == key for path, key in parcel.items())


@pytest.mark.parametrize("root", SAMPLES[-1:], indirect=True, ids=lambda path: path.name)
def test_the_newest_sample_has_every_kind_of_record(root):
    with running(root) as session:
        assert [kind for kind in KINDS if not list(ledger.query(session, kind))] == []


@later_samples
def test_a_witness_a_withdrawal_a_stop_and_an_evaluation_still_count(root):
    from gradledger.trainer import train

    jobs = audited_jobs(root / "export")
    deserter, tuned = jobs["deserted"]["organisations"]["org2"], jobs["tuned"]
    assert (deserter["updates"], deserter["witnessed"], deserter["withdrew"]) == (1, 1, True)
    assert (tuned["rounds"], tuned["stopped_after"]) == (10, 3)
    with running(root) as session:
        [witnessed] = ledger.query(session, job="deserted", org="org2")
        assert (witnessed["round"], witnessed["value"]["key_id"]) == (1, None)
        with pytest.raises(InputError, match="abandoned: org2 withdrew"):
            train(session, "deserted", root / "org1.csv")
        evaluations = job.status(session, "tuned")["evaluations"]
    for org in PRIVATE_ORGS:
        assert "accuracy" in evaluations[org]["metrics"]
        assert tuned["organisations"][org]["evaluation"] == evaluations[org]["metrics"]


@later_samples
def test_a_release_loads_with_its_frozen_and_local_tensors(root):
    from gradledger import model

    with running(root) as session:
        base = pull(session, "released", root / "base.safetensors").tensors
        tuned = pull(session, "tuned", root / "tuned.safetensors")
    [frozen], [local] = tuned.spec.frozen.tensors, tuned.spec.local
    assert verify_model(tuned.path, root / "export").ok
    loaded = model.load(tuned).state_dict()
    assert loaded[frozen.name].tolist() == base[frozen.name].tolist()
    stored = load_file(root / LEARNING / "jobs/tuned/tuned.local.safetensors")
    assert local not in tuned.tensors and loaded[local].tolist() == stored[local].tolist()


@later_samples
def test_a_compressed_job_resumes_and_ends_where_all_agreed_to_stop(root):
    from tests.formats.jobs import train_all

    with running(root) as session:
        assert len(manifests_of(session, "tuning")) == 2
        for released in train_all(root, "tuning"):
            assert released.spec.compression == "8-bit" and released.frozen and released.local
        export_ledger(session, root / "export")
    tuning = audited_jobs(root / "export")["tuning"]
    assert (tuning["release"]["verdict"], tuning["stopped_after"]) == ("recomputed", 4)


@later_samples
def test_a_withdrawal_of_consent_holds_even_in_a_file_without_names(root):
    def withdrawn(local, file):
        source = Source(local, open_registered(local, file))
        return source.withdrawn_rows(source.read(), {}).nonzero()[0].tolist()

    named, unnamed = root / "org2.csv", root / "unnamed.csv"
    pl.read_csv(named).drop("person").reverse().write_csv(unnamed)
    with running(root), Session(root / "network", "org2", role="admin") as admin:
        local = datasets.Registration(admin, "rows")
        parcel = handover.fetch(admin, "datasets/rows")
        [trace] = local.marks_folder.glob("withdrawn-*.npz")
        assert parcel[trace] == trace.read_bytes()
        assert local.current().fingerprint == datasets.latest(admin, "rows").fingerprint
        assert withdrawn(local, named) == [7]
        datasets.register(admin, "rows", unnamed)
        assert withdrawn(local, unnamed) == [192]


@later_samples
def test_locked_keys_open_with_their_passphrase(root, monkeypatch):
    (root / "wrong").write_text("another passphrase")
    monkeypatch.setenv(PASSPHRASE_FILE, str(root / "wrong"))
    with pytest.raises(InputError, match="the passphrase does not open"):
        Admin(root / "network", "auditor").enrol("newcomer")
    monkeypatch.setenv(PASSPHRASE_FILE, str(root / "passphrase"))
    Admin(root / "network", "auditor").enrol("newcomer")
    with running(root), Session(root / "network", "auditor/newcomer") as newcomer:
        assert job.status(newcomer, "released")["state"] == "released"


@later_samples
def test_a_planned_node_is_taken_up_once_its_proposal_passes(root):
    """Without `org sync`, which would start the node on a port of the machine that made the sample."""

    def take_up(session):
        return nodes.take_up(NetworkFolder.open(root / "network"), "org2", [current_config(session.channel)])

    with running(root) as session:
        assert take_up(session) == []
        admin, proposal = Admin(root / "network", "org1"), root / "documents/add-orderer.json"
        admin.sign(proposal)
        admin.submit(proposal)
        assert take_up(session) == ["orderer0.org2"]


def test_the_sample_goes_on_working_when_records_gain_fields(tmp_path):
    """The test above, on a copy of the chaincode in which the spec and the manifest each have one more."""
    package = shutil.copytree(Path(gradledger_chaincode.__file__).parent, tmp_path / "gradledger_chaincode")
    for name in "spec.py", "records.py":
        source = package / "learning" / name
        before, field, after = source.read_text().partition("    format: Literal[1, 2] = 1\n")
        assert field
        source.write_text(f"{before}{field}    added_later: int = 7\n{after}")
    program = (
        "import sys, pytest, gradledger_chaincode.learning.records as records;"
        "assert 'added_later' in records.Manifest.model_fields.keys() & records.JobSpec.model_fields.keys();"
        f"sys.exit(pytest.main(['-q', {__file__!r}, '-k', 'test_the_whole_sample']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def make_newer(path):
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version=1000")
    elif path.suffix == ".json":
        document = json.loads(path.read_bytes())
        [field] = document.keys() & {"version", "format"}
        path.write_text(json.dumps(document | {field: 1000}))
    else:
        with path.open("r+b") as file:
            file.seek(8)
            file.write(struct.pack("<I", 1000))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("network/network.json", "network up --dir network"),
        ("network/embedded/main.ledger.db", "network up --dir network"),
        ("network/embedded/main.private.db", "network up --dir network"),
        ("export/export.json", "audit export"),
    ],
)
def test_a_newer_network_or_export_is_refused(root, name, command):
    make_newer(root / name)
    stored = (root / name).read_bytes()
    [line] = run(*command.split(), status=2, cwd=root).stderr.splitlines()
    assert "1000" in line and "upgrade" in line
    assert (root / name).read_bytes() == stored


def test_newer_tensors_checkpoints_and_registrations_are_refused(root):
    from gradledger.trainer import train

    with running(root) as session:
        for name, work in [
            ("jobs/released/release.tensors", lambda: pull(session, "released", root / "model")),
            ("jobs/halfway/0000002+0+org1.tensors", lambda: train(session, "halfway", root / "org1.csv")),
            ("datasets/rows.json", lambda: train(session, "halfway", root / "org1.csv")),
        ]:
            make_newer(root / LEARNING / name)
            with pytest.raises(InputError, match="format 1000, from a newer gradledger: upgrade") as refusal:
                work()
            assert name in str(refusal.value)
