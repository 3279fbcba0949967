"""All participants agree to release a job before its last round."""

import copy
import json

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from gradledger import InputError, Session, Trainer
from gradledger import job as jobs
from tests.support.admins import unique
from tests.support.cli import run
from tests.support.jobs import ORGS, IdleJob
from tests.support.networks import network_fixture
from tests.support.own_jobs import audited, start, together
from tests.support.pages import request, serving

# These tests audit the whole ledger, so it must hold no other file's jobs.
fabric_network = network_fixture("fabric", scope="module")


@pytest.mark.slow_on_fabric
def test_a_job_stops_once_all_agree_and_no_round_is_missing(network, tmp_path):
    with IdleJob(network, rounds=100_000) as job:
        job.start()
        job.await_round("org1", 3)
        for org in ORGS[:3]:
            with Session(network.path, org) as session:
                awaited = jobs.stop(session, job.name)
                assert jobs.stop(session, job.name) == awaited
                with pytest.raises(InputError, match="already agreed"):
                    jobs.stop(session, job.name, after=7)
                reached = jobs.status(session, job.name)["round"]
        assert awaited == ["org4"]
        job.await_round("org1", reached + 20)

        command = ["job", "stop", job.name, "--dir", network.path, "--as"]
        assert "anyway" in run(*command, "org4", "--after", "100000", status=2).stderr
        assert json.loads(run(*command, "org4", "--json").stdout)["awaiting"] == []
        assert job.release()["finals"] == ORGS

    summary = job.audited(tmp_path / "export")
    assert reached + 20 <= summary["stopped_after"] < 100_000
    for part in summary["organisations"].values():
        assert (part["missing"], part["misstatements"]) == (0, [])
    status = run("job", "status", job.name, "--dir", network.path, "--as", "org1").stdout
    assert f"released, round {summary['stopped_after']} of" in status and status.count("agrees to stop") == 4
    with serving(tmp_path / "export") as url:
        page = request(url, f"/job/{job.name}?from={summary['stopped_after']}").text
    assert f"stopped by agreement after round {summary['stopped_after']:,}" in page
    assert "not needed, as all agreed" in page and ": missing" not in page


@pytest.mark.parametrize("privacy", ["off", {"epsilon": 30, "colluders": 3}], ids=["off", "private"])
def test_a_secure_sum_that_is_stopped_from_the_loop_releases_what_it_has_learnt(network, tmp_path, privacy):
    (source := tmp_path / "rows").write_text(name := unique("stop"))
    rows = TensorDataset(torch.eye(2).repeat(200, 1), torch.arange(400) % 2)
    (first := nn.Linear(2, 2, bias=False)).weight.data = 0.1 - torch.eye(2) / 5
    terms = {"name": name, "algorithm": "secure-sum", "rounds": 200, "privacy": privacy}
    start(network, terms, lambda org: source, model=first, rows=400)

    def train(session):
        with Trainer(session, name, model := copy.deepcopy(first), rows, nn.CrossEntropyLoss()) as trainer:
            for report in trainer.rounds():
                if report.round == 1:
                    jobs.stop(session, name, after=6)
            assert list(trainer.finish().release.finals) == ORGS
        return report.round, model(torch.eye(2)).argmax(dim=1).tolist()

    for last_round, predicted in together(network, train):
        assert 6 <= last_round < 200 and predicted == [0, 1]
    assert audited(network, name)
