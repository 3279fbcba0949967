"""No way round a data set's terms, and no budget spent on a job that cannot run."""

import secrets

import pytest

from benchmarks.idle_job import propose_idle_job
from gradledger import datasets, job
from gradledger.errors import InputError
from gradledger.session import Session
from gradledger.simulation.run import simulate


@pytest.fixture
def admin(embedded_network):
    with Session(embedded_network.path, "org1", role="admin") as session:
        yield session


def unique(prefix):
    return f"{prefix}{secrets.token_hex(4)}"


def new_table(folder):
    path = folder / f"{unique('rows')}.csv"
    path.write_text(f"x,label\n0.5,1\n0.{secrets.randbelow(10**9)},0\n")
    return path


def test_a_simulations_terms_never_approve_a_real_job(admin, tmp_path):
    table = new_table(tmp_path)
    datasets.register(admin, unique("simulated-"), table, allow_privacy_off=True)
    spec = propose_idle_job(admin.folder, 400, name=unique("off"), privacy="off")
    with pytest.raises(InputError, match="allow-privacy-off"):
        job.approve(admin, spec.name, data=table, rows=2)


def test_a_simulation_cannot_bypass_a_registered_data_set(admin, tmp_path):
    files, name = {"org1": new_table(tmp_path), "org2": new_table(tmp_path)}, unique("real")
    datasets.register(admin, name, files["org1"])
    terms = {"name": name, "privacy": "off", "data": {"target": "label", "classes": [0, 1], "range": [0, 1]}}
    with pytest.raises(InputError, match=f"org1's data set {name}"):
        simulate(terms, files, files["org2"], dir=admin.folder.path)


def test_settings_that_nobody_can_run_are_not_approved(admin, tmp_path):
    good = propose_idle_job(admin.folder, 400, name=unique("good"))
    bad = good.model_copy(update={"name": unique("bad"), "settings": {"training": {"local_steps": 0}}})
    admin.contract("learning").submit("create_job", bad.to_bytes())
    with pytest.raises(InputError, match="local_steps"):
        job.approve(admin, bad.name, data=new_table(tmp_path), rows=2)
