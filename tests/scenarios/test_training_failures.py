"""Jobs with real processes that lie, stall, die and come back."""

import random
import shutil

import pytest

from gradledger import job as jobs
from gradledger.exchange.serving import serve
from gradledger.exchange.streams import PART
from gradledger.ledger.update_keys import rotate_update_key
from gradledger.session import Session
from gradledger_network.layout.spec import default_spec
from tests.support.jobs import ORGS, IdleJob
from tests.support.networks import network_fixture, running_network
from tests.support.waiting import until

HONEST = ["org1", "org2", "org3"]

# These tests audit the whole ledger, so it must hold nothing that other tests made by hand.
embedded_network = network_fixture("embedded", scope="module")
fabric_network = network_fixture("fabric", scope="module")


@pytest.mark.parametrize("reason", ["digest", "not-finite", "shape", "size"])
def test_bad_tensors_are_rejected_and_recorded(embedded_network, reason, tmp_path):
    with IdleJob(embedded_network, rounds=2, deadline=8) as job:
        job.start(*HONEST)
        job.start("org4", bad=reason)
        assert job.release(*HONEST)["finals"] == HONEST
        second = job.manifests("org1")[1]
        assert second["rejected"] == [{"slot": "0000001/0/org4", "reason": reason}]
        assert second["parents"] == ["0000001/0/org1", "0000001/0/org2"]
        job.require_audit(tmp_path / "export")


@pytest.mark.parametrize(
    ("algorithm", "terms"),
    [
        ("gradient-exchange", {}),
        ("gradient-momentum", {"compression": "4-bit"}),
        ("diffusion", {"format": 1}),
    ],
)
@pytest.mark.slow_on_fabric
def test_killed_organisations_resume(network, algorithm, terms, tmp_path):
    chance = random.Random(algorithm)
    with IdleJob(network, rounds=12, algorithm=algorithm, **terms) as job:
        job.start(pause=0.05)
        for round in 2, 5, 9:
            job.await_round("org1", round)
            victim = chance.choice(ORGS[1:])
            job.kill(victim)
            job.start(victim, pause=0.05)
        assert job.release()["finals"] == ORGS
        for org in ORGS:
            assert len(job.manifests(org)) == 12 * job.spec.phases + 1
        job.require_audit(tmp_path / "export")


@pytest.mark.slow_on_fabric
def test_survivors_go_on_and_a_late_one_rejoins(network, tmp_path):
    with IdleJob(network, rounds=80, deadline=8, compression="8-bit") as job:
        job.start(*HONEST, pause_while_absent=0.5)
        job.start("org4", die_at=2)
        assert job.await_round("org1", 7)["absent"] == ["org4"]
        job.kill("org4")
        job.start("org4")
        assert job.release()["finals"] == ORGS
        rounds = [manifest["round"] for manifest in job.manifests("org4")]
        assert rounds[:2] == [1, 2]
        assert rounds[2] > 5
        assert any("org4" in parent for parent in job.manifests("org1")[-1]["parents"])
        job.require_audit(tmp_path / "export")


def test_three_go_on_when_one_stops_in_mid_transfer(embedded_network):
    with IdleJob(embedded_network, size=1 << 20, rounds=5, deadline=6) as job:
        job.start(*HONEST)
        job.start("org4", freeze_at=2)
        assert job.release(*HONEST)["finals"] == HONEST
        assert job.manifests("org1")[2]["rejected"] == [{"slot": "0000002/0/org4", "reason": "unavailable"}]


def test_a_lost_quorum_names_the_absent_and_can_be_resumed(embedded_network):
    with IdleJob(embedded_network, rounds=6, deadline=6) as job:
        job.start("org1", "org3")
        job.start("org2", "org4", freeze_at=2)
        for lines in job.finish("org1", "org3", status=1).values():
            assert "absent: org2, org4" in lines[-1]["error"]
        job.kill("org2")
        job.kill("org4")
        job.start()
        assert job.release()["finals"] == ORGS


def lose_store(job, org):
    job.finish(org, status=-9)
    with Session(job.folder.path, org) as session:
        shutil.rmtree(session.job_dir(job.name))


def test_a_lost_store_never_leads_to_a_second_update_for_a_slot(embedded_network, tmp_path):
    with IdleJob(embedded_network, rounds=8) as job:
        job.start(*HONEST)
        job.start("org4", die_at=3)
        lose_store(job, "org4")
        job.start("org4")
        assert job.release()["finals"] == ORGS
        job.require_audit(tmp_path / "export")


@pytest.mark.parametrize(
    ("algorithm", "rounds"), [("secure-sum", 3), ("secure-sum", 1000), ("consensus", 1000)]
)
def test_a_store_lost_with_no_round_left_does_not_dilute_the_release(embedded_network, algorithm, rounds):
    pair = ORGS[:2]
    with IdleJob(embedded_network, rounds=rounds, algorithm=algorithm, participants=pair) as job:
        job.start("org1")
        job.start("org2", die_at=3)
        lose_store(job, "org2")
        for org in pair if rounds > 3 else ():
            with Session(embedded_network.path, org) as session:
                jobs.stop(session, job.name)
        job.start("org2")
        assert job.release()["model"] == job.manifests("org1")[-1]["tensors"]["model"] != job.spec.initial


def test_when_every_store_is_lost_at_the_end_nothing_untrained_is_released(embedded_network):
    pair = ORGS[:2]
    with IdleJob(embedded_network, rounds=1, participants=pair, deadline=10) as job:
        job.start(pause=600)
        for org in pair:
            job.await_round(org, 1)
        for org in pair:
            job.kill(org)
            with Session(embedded_network.path, org) as session:
                store = session.job_dir(job.name)
            initial = (store / "initial.tensors").read_bytes()
            shutil.rmtree(store)
            store.mkdir()
            (store / "initial.tensors").write_bytes(initial)
        job.start()
        for lines in job.finish(status=1).values():
            assert "commits no final update" in lines[-1]["error"]


def test_a_store_lost_after_the_release_is_filled_again(tmp_path):
    """On a network of its own, since org1 could not export this job's first weights afterwards."""
    with (
        running_network(tmp_path / "network") as folder,
        IdleJob(folder) as job,
        Session(folder.path, "org1") as org1,
    ):
        job.start()
        release = job.release()
        shutil.rmtree(org1.job_dir(job.name))
        with Session(folder.path, "org2") as org2, serve(org2):
            for _ in range(2):
                job.start("org1")
                assert job.release() == release


def test_a_job_outlives_a_withdrawal_and_a_key_rotation(embedded_network, tmp_path):
    with IdleJob(embedded_network, rounds=160) as job:
        job.start(pause=0.05)
        job.await_round("org1", 2)
        with Session(embedded_network.path, "org4", role="admin") as admin:
            withdrawal = admin.contract("learning").propose("withdraw", job.name).endorse()
            endorsed_at = len(job.manifests("org4"))
            # A batch overtakes it, and must not make it invalid.
            until(lambda: len(job.manifests("org4")) > endorsed_at)
            withdrawal.submit().wait()
        with Session(embedded_network.path, "org2", role="admin") as admin:
            rotate_update_key(admin, 2048)
        assert "withdrawn" in job.finish("org4", status=1)["org4"][-1]["error"]
        assert job.release()["finals"] == HONEST
        job.require_audit(tmp_path / "export")


@pytest.mark.parametrize(
    "size", [(1 << 20) - 4, (4 << 20) + 4, 15_000_000, pytest.param(545_000_000, marks=pytest.mark.slow)]
)
def test_models_past_grpcs_limits_need_no_setting(embedded_network, size, tmp_path):
    with IdleJob(embedded_network, size, rounds=1, participants=["org1", "org2"]) as job:
        job.start()
        assert job.release()["finals"] == ["org1", "org2"]
        assert job.manifests("org1")[1]["parents"] == ["0000001/0/org1", "0000001/0/org2"]


def test_threads_files_and_the_store_stay_flat(embedded_network):
    with IdleJob(embedded_network, rounds=100) as job:
        job.start()
        reports = job.finish()["org1"]
        assert reports[90]["threads"] <= reports[20]["threads"] + 1  # gRPC's own come and go.
        assert reports[90]["files"] <= reports[20]["files"] + 2  # A neighbour may be fetching.
        with Session(embedded_network.path, "org1") as session:
            kept = {path.name for path in session.job_dir(job.name).iterdir()} - {
                "train.lock",
                "journal.retired",
            }
        finals = {f"0000101+0+{org}.tensors" for org in ORGS}
        assert kept == {*finals, "initial.tensors", "release.tensors", f"{job.name}.safetensors"}


@pytest.mark.slow
def test_sixteen_on_a_ring_each_send_what_four_do(embedded_network, tmp_path):
    def sent_in_round_two(folder):
        with IdleJob(folder, 40_000) as job:
            job.start()
            lines = job.finish()
        assert all(len(own[-1]["release"]["finals"]) == len(lines) for own in lines.values())
        return {own[-1]["sent"]["2"] for own in lines.values()}

    with running_network(tmp_path / "sixteen", spec=default_spec(16)) as sixteen:
        assert sent_in_round_two(sixteen) == sent_in_round_two(embedded_network) == {2 * (PART.size + 40_080)}
