"""The four rules of the round, with real processes."""

import shutil
import signal
import time
from contextlib import contextmanager

import psutil
import pytest

from gradledger import datasets
from gradledger import job as jobs
from gradledger.ledger import history
from gradledger.ledger.records import read_record
from gradledger.session import Session
from gradledger_chaincode.learning import keys
from gradledger_chaincode.learning.batches import Head
from gradledger_network import runtimes
from tests.support.jobs import ORGS, IdleJob
from tests.support.networks import network_fixture, running_network

HONEST = ORGS[:3]

embedded_network = network_fixture("embedded", scope="module")
fabric_network = network_fixture("fabric", scope="module")


def noted_rounds(folder, job):
    paths = {org: folder.private_dir(org) / "learning/main/jobs" / job.name / "journal.jsonl" for org in ORGS}
    return {org: path.read_bytes().count(b"\n") for org, path in paths.items()}


def until_steady(measure):
    last = None
    while (now := measure()) != last:
        last = now
        time.sleep(1.5)
    return now


@contextmanager
def frozen_orderers(folder):
    """The peers go on answering, as when the ordering service is cut off."""
    orderers = [
        process
        for process in psutil.process_iter(["name", "environ"])  # One that has ended has no environment.
        if process.info["name"] == "orderer"
        and str(folder.path) in "".join((process.info["environ"] or {}).values())
    ]
    assert orderers
    for process in orderers:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in orderers:
            process.send_signal(signal.SIGCONT)


@contextmanager
def stopped_network(folder):
    runtimes.down(folder)
    try:
        yield
    finally:
        runtimes.up(folder)


@pytest.mark.parametrize(
    ("runtime", "outage"),
    [("embedded", stopped_network), pytest.param("fabric", frozen_orderers, marks=pytest.mark.fabric)],
)
@pytest.mark.slow_on_fabric
def test_trainers_stop_at_their_lead_while_the_ledger_is_down(runtime, outage, tmp_path):
    with running_network(tmp_path / "network", runtime) as folder, IdleJob(folder, rounds=250) as job:
        job.start(pause=0.03)
        job.await_round("org1", 30)
        with outage(folder):
            before = noted_rounds(folder, job)
            reached = until_steady(lambda: noted_rounds(folder, job))
        assert before != reached and max(reached.values()) < 250
        assert job.release()["finals"] == ORGS
        assert all(len(job.manifests(org)) == 251 for org in ORGS)
        with Session(folder.path, "org1") as session:
            heads = {org: history(session, keys.head(job.name, org)) for org in ORGS}
            leads = {org: {head["value"]["lead"]["round"] for head in heads[org]} for org in ORGS}
        assert min(reached.values()) in set().union(*leads.values())
        job.require_audit(tmp_path / "export")


def test_a_sender_killed_between_push_and_commit_leaves_no_hole(network, tmp_path):
    with IdleJob(network, rounds=40, deadline=6) as job:
        job.start(*HONEST)
        job.start("org4", silent=True, die_at=3)
        assert job.release(*HONEST)["finals"] == HONEST
        with Session(network.path, "org1") as session:
            assert read_record(session, keys.head(job.name, "org4"), Head).last is None
        used = {
            slot
            for org in HONEST
            for item in job.manifests(org)
            for slot in item["parents"]
            if "org4" in slot
        }
        assert used and used <= {f"{item['round']:07d}/0/org4" for item in job.manifests("org4")}
        job.require_audit(tmp_path / "export")


def test_a_two_faced_sender_is_named_by_the_audit(embedded_network, tmp_path):
    with IdleJob(embedded_network, rounds=6) as job:
        job.start(*HONEST)
        job.start("org4", two_faces=[3, "org1"])
        job.release()
        parts = job.audited(tmp_path / "export")["organisations"]
        assert {org for org, part in parts.items() if part["misstatements"]} == {"org4"}
        assert "two" in parts["org4"]["misstatements"][0]["message"]


def test_a_ledger_from_an_older_backup_is_told_all_that_it_lacks(tmp_path):
    with running_network(tmp_path / "network") as folder, IdleJob(folder, rounds=60) as job:
        with stopped_network(folder):
            shutil.copytree(folder.path / "embedded", tmp_path / "backup")
        job.start(pause=0.03)
        job.await_round("org1", 30)
        for org in ORGS:
            job.kill(org)
        with stopped_network(folder):
            shutil.rmtree(folder.path / "embedded")
            shutil.copytree(tmp_path / "backup", folder.path / "embedded")
        job.start()
        assert job.release()["finals"] == ORGS
        assert all(len(job.manifests(org)) == 61 for org in ORGS)
        job.require_audit(tmp_path / "export")


def test_an_organisation_that_reaches_no_neighbour_names_them_and_spends_nothing(embedded_network):
    with IdleJob(embedded_network, deadline=1, privacy={"epsilon": 2}) as job:
        job.start("org1")
        [line] = job.finish(status=1)["org1"]
        assert "cannot exchange with org2" in line["error"] and "nor org4" in line["error"]
        with Session(embedded_network.path, "org1", role="admin") as admin:
            jobs.withdraw(admin, job.name)
            [mine] = [item for item in datasets.list_datasets(admin) if item["name"] == job.name]
        assert mine["reserved"]["epsilon_e6"] == 0


@pytest.mark.parametrize(("compression", "share"), [("8-bit", 0.26), ("4-bit", 0.135)])
def test_compressed_rounds_send_that_share_and_audit_in_full(embedded_network, compression, share, tmp_path):
    terms = {"algorithm": "gradient-exchange", "compression": compression, "retention": "all"}
    with IdleJob(embedded_network, size=400_000, **terms) as job:
        job.start()
        for lines in job.finish().values():
            assert 0 < lines[-1]["sent"]["3"] < share * 4 * 400_000
        assert all(
            len(item["parents"]) == 3 and not item.get("rejected") for item in job.manifests("org1")[1:]
        )
        job.require_audit(tmp_path / "export")
