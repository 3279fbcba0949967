import numpy as np
import polars as pl
import pytest
import yaml

from gradledger import Session, model_leak, simulate
from gradledger.demo_data import write_demo
from tests.support.cli import run, run_json


@pytest.mark.slow
def test_an_overfitted_release_shows_its_members_and_a_private_one_does_not(embedded_network, tmp_path):
    # The labels are random, so all that a model can learn is its own rows.
    random = np.random.default_rng(0)
    for name in ("org1", "org2", "unseen"):
        rows = pl.DataFrame(random.random((150, 30)), [f"x{at}" for at in range(30)], orient="row")
        rows.with_columns(label=random.integers(4, size=150)).write_csv(tmp_path / name)
    where = ("--dir", embedded_network.path)

    def membership(name, **terms):
        data = {"target": "label", "classes": [0, 1, 2, 3], "range": [0, 1]}
        job = {"name": name, "model": {"kind": "mlp", "hidden": [128]}, "data": data, **terms}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
        run(
            "simulate",
            "job.yaml",
            "--data",
            "org1=org1",
            "org2=org2",
            "--test",
            "unseen",
            *where,
            cwd=tmp_path,
        )
        options = ("--model", name, "--test", "unseen", "--plot", "roc.png", "--as", "org1")
        return run_json("leak", "org1", *options, *where, cwd=tmp_path)

    overfitted = membership("memorising", rounds=60, privacy="off")
    print(overfitted["auc"])
    assert overfitted["auc"] > 0.75 and overfitted["leaks"][0]["kind"] == "membership"
    # The noise cannot be seeded. At epsilon 3, so few rows leave an AUC that is at times over the bound.
    private = membership("forgetting", rounds=10, privacy={"epsilon": 0.1})
    print(private["auc"])
    assert private["auc"] < 0.62 and not private["leaks"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_demos_job_does_not_show_its_members(embedded_network, tmp_path):
    # The demo's test people differ from its members in more than membership, so hold out windows of these.
    job, files, test = write_demo(tmp_path, seed=0)
    for org, file in files.items():
        rows = pl.read_csv(file).with_row_index()
        window = rows.select(
            pl.col("index").min().over("recording") + pl.int_range(pl.len()).over("recording") // 25
        )
        rows = rows.with_columns(recording=window.to_series()).drop("index")
        unseen = np.random.default_rng(0).random(rows.height)[rows["recording"].to_numpy()] < 0.25
        rows.filter(~unseen).write_csv(file)
        rows.filter(unseen).write_csv(tmp_path / f"{org}-unseen.csv")
    name = simulate(job, files, test, dir=embedded_network.path).job
    for org, file in files.items():
        with Session(embedded_network.path, org) as session:
            result = model_leak(name, file, tmp_path / f"{org}-unseen.csv", session=session)
        print(org, result["auc"])
        assert result["auc"] == pytest.approx(0.5, abs=0.07) and not result["leaks"]
