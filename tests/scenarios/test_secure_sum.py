"""`secure-sum` with real processes: consent, a death and a return, and the audit of every step."""

import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from gradledger import job
from gradledger.audit import audit
from gradledger.cli.commands.job import app
from gradledger.errors import InputError
from gradledger.exchange.directory import Directory
from gradledger.exchange.exporting import export_ledger
from gradledger.exchange.server import TensorServer
from gradledger.provenance import verify_model
from gradledger.rounds.participant import Participant
from gradledger.session import Session
from gradledger.simulation.run import simulate
from gradledger.terms.jobfile import JobFile
from tests.support.admins import DATA, Admin, unique
from tests.support.jobs import ORGS, IdleJob
from tests.support.networks import network_fixture

# These tests audit the whole ledger, so it must hold no other file's jobs.
fabric_network = network_fixture("fabric", scope="module")


def rederived(folder, name, out):
    with ExitStack() as stack:
        for org in ORGS:
            session = stack.enter_context(Session(folder.path, org))
            stack.enter_context(TensorServer(session, Directory(session)))
        report = audit(export_ledger(session, out, everything=True).path)
    assert report.ok, str(report)
    return next(job for job in report.to_json()["jobs"] if job["name"] == name)["sums_rederived"]


def test_a_data_set_demands_all_colluders_until_its_admin_allows_fewer(embedded_network, tmp_path):
    with Session(embedded_network.path, "org1", role="admin") as session:
        admin, name = Admin(session, tmp_path), unique("job")
        terms = JobFile.load({"name": name, "algorithm": "secure-sum", "data": DATA})
        with Session(embedded_network.path, "org1") as client:
            job.propose(client, job.plan(terms, ORGS, []))
        shown = CliRunner().invoke(app, ["status", name, "--dir", str(embedded_network.path)]).output
        assert all(fact in shown for fact in ("colluders", "epsilon 5.7", "cannot be singled out"))
        for demand in (None, 2):
            admin.register(colluders=demand)
            with pytest.raises(InputError, match=rf"5\.7.*register {admin.name} FILE --colluders 1"):
                job.approve(session, name, dataset=admin.name, rows=60)
        assert admin.reserved() == 0
        admin.register(colluders=1)
        admin.register(restored=True)  # An old folder may allow what the admin has since taken back.
        with pytest.raises(InputError, match="demands all"):
            job.approve(session, name, dataset=admin.name, rows=60)
        admin.register(colluders=1)
        admin.register()
        job.approve(session, name, dataset=admin.name, rows=60)

    for org in ORGS[1:]:
        with Session(embedded_network.path, org, role="admin") as session:
            (other := Admin(session, tmp_path)).register(colluders=1)
            job.approve(session, name, dataset=other.name, rows=60)
            other.register(colluders="all")
    with Session(embedded_network.path, "org4") as session, pytest.raises(InputError, match="demands all"):
        Participant(session, name)

    with Session(embedded_network.path, "org1", role="admin") as session:
        running, admin.session = Participant(session, name).consent, session
        learner = SimpleNamespace(exclude=lambda excluded: None)
        running.honour(learner)
        admin.register(colluders="all")
        with pytest.raises(InputError, match="demands all"):
            running.honour(learner)


@pytest.mark.slow_on_fabric
def test_a_member_that_dies_costs_one_step_and_returns(network, tmp_path):
    terms = {"algorithm": "secure-sum", "rounds": 24, "deadline": 8, "retention": "all"}
    with IdleJob(network, size=1_200_000, **terms) as idle:
        idle.start("org1", "org2", "org3", pause_while_absent=2)
        idle.start("org4", die_at=3)
        idle.await_round("org1", lambda report: report["absent"] == ["org4"])
        idle.kill("org4")
        time.sleep(0.3)
        idle.start("org4")
        assert idle.release()["finals"] == ORGS
    assert rederived(network, idle.name, tmp_path / "export") >= 23


@pytest.mark.slow_on_fabric
def test_a_private_job_learns_and_every_step_is_made_again(network, tmp_path):
    files = {}
    for seed, name in enumerate([*ORGS, "test"]):
        inputs = np.random.default_rng([seed, time.time_ns()]).random(400)
        files[name] = tmp_path / f"{name}.csv"
        pl.DataFrame({"x": inputs, "y": (inputs > 0.3).astype(int)}).write_csv(files[name])
    terms = {"name": unique("job"), "algorithm": "secure-sum", "data": DATA, "rounds": 16, "retention": "all"}
    test = files.pop("test")
    outcome = simulate(terms, files, test, dir=network.path)
    assert outcome.audit_ok and outcome.epsilon <= 3 and outcome.metrics["federated"]["accuracy"] > 0.9
    assert rederived(network, outcome.job, tmp_path / "export") == 16
    verdict = str(verify_model(outcome.model, tmp_path / "export"))
    assert "per row, against at most 1 of the 3 other participants together" in verdict
