"""The backups of docs/operations.md, restored."""

import shutil

import pytest

from gradledger import datasets, doping
from gradledger.doping.ledger import stored_samples
from gradledger.errors import InputError
from gradledger.rounds.participant import Participant
from gradledger.session import Session
from gradledger_network import runtimes
from gradledger_network.folder import NetworkFolder
from tests.support.blood import histories
from tests.support.cli import run
from tests.support.jobs import ORGS, IdleJob
from tests.support.networks import BOTH_RUNTIMES, running_network


def put_back(backup, path):
    shutil.rmtree(path)
    shutil.copytree(backup, path)


@pytest.mark.parametrize("runtime", BOTH_RUNTIMES)
@pytest.mark.slow_on_fabric
def test_a_job_and_samples_go_on_from_a_copy_of_the_folder(runtime, tmp_path):
    with running_network(tmp_path / "first", runtime) as folder, IdleJob(folder, rounds=6) as job:
        with Session(folder.path, "org3") as session:
            doping.submit(session, histories())
            samples = stored_samples(session)
        job.start(pause=0.3)
        job.await_round("org4", 2)
    shutil.copytree(folder.path, tmp_path / "restored")
    shutil.rmtree(folder.path)

    job.folder = NetworkFolder.open(tmp_path / "restored")
    try:
        run("network", "up", "--dir", job.folder.path)
        with job, Session(job.folder.path, "org3") as session:
            assert stored_samples(session).equals(samples)
            job.start()
            assert job.release()["finals"] == ORGS
            assert [manifest["round"] for manifest in job.manifests("org4")] == list(range(1, 8))
            job.require_audit(tmp_path / "export")
    finally:
        runtimes.down(job.folder)
    assert not folder.path.exists()


@pytest.mark.fabric
@pytest.mark.slow
def test_a_peer_from_an_older_backup_catches_up(tmp_path):
    with running_network(tmp_path / "network", "fabric") as folder:
        [peer] = folder.member("org4").peers
        runtimes.supervisor(folder).stop([peer.name])
        shutil.copytree(folder.data_dir(peer), tmp_path / "backup")
        runtimes.up(folder)
        with IdleJob(folder) as job:
            runtimes.supervisor(folder).stop([peer.name])
            put_back(tmp_path / "backup", folder.data_dir(peer))
            runtimes.up(folder)
            job.start()
            assert job.release()["finals"] == ORGS


def test_a_registration_from_before_a_withdrawal_of_consent_is_refused(embedded_network, tmp_path):
    job = IdleJob(embedded_network)
    with Session(embedded_network.path, "org1", role="admin") as admin:
        registrations = admin.learning_dir() / "datasets"
        shutil.copytree(registrations, tmp_path / "backup")
        datasets.forget(admin, job.name, ["A-017"], "subject")
        put_back(tmp_path / "backup", registrations)
        with pytest.raises(InputError, match=r"version 1 of .*, and the ledger 2"):
            Participant(admin, job.name)
        (rows := tmp_path / "rows.bin").write_text(job.name)
        with pytest.raises(InputError, match="--restored"):
            datasets.register(admin, job.name, rows)
        datasets.register(admin, job.name, rows, restored=True)
        datasets.forget(admin, job.name, ["A-017"], "subject")
        assert Participant(admin, job.name).consent.excluded == {"subject": ("A-017",)}
