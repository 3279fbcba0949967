"""`leak`, `cluster` and `complete` give one answer in process and on a peer, and write nothing."""

import numpy as np
import polars as pl
import pytest

from gradledger.analyses.clustering import cluster
from gradledger.analyses.completion import complete
from gradledger.analyses.leakage import leak
from gradledger.session import Session
from gradledger_analytics.errors import InputError
from gradledger_chaincode.analytics.queries import pack
from tests.support.cli import run, run_json


def leaky(rows, width):
    x = np.random.default_rng(0).normal(size=(rows, width))
    return pl.DataFrame(x, [f"x{at}" for at in range(width)], orient="row").with_columns(y=x[:, 0] * x[:, 1])


@pytest.fixture
def session(network):
    with Session(network.path, "org2") as session:
        yield session


def test_the_same_answers_and_no_new_block(session):
    table = leaky(600, 5)
    cells = pl.DataFrame(list(np.ndindex(9, 8, 7)), list("ijk"), orient="row").with_columns(
        value=(pl.col("i") + 1) * (pl.col("j") - pl.col("k") / 3) + table["x0"][:504]
    )
    queries = [
        lambda **where: leak(table[:400], "y", test=table[380:], pairs=True, **where),
        lambda **where: cluster(table, 4, q=3, ordered=True, classify=table[:9], **where),
        lambda **where: complete(cells[20:], 2, cells[:20], **where),
    ]
    height = session.channel.height()
    for query in queries:
        assert query(session=session) == query()
    assert session.channel.height() == height


def test_a_table_of_50_megabytes(session):
    table = leaky(135_000, 50)
    assert len(pack({"train": table}, b"")["table:train"]) > 50e6
    height = session.channel.height()
    result = leak(table, "y", session=session)
    assert result == leak(table, "y") and result["leaks"][0]["columns"] == ["x0", "x1"]
    assert session.channel.height() == height


def test_the_peers_refusal_reaches_the_user(session):
    with pytest.raises(InputError, match="too few for 30 clusters"):
        cluster(leaky(20, 2), 30, session=session)


def test_a_query_on_a_file_needs_no_identity(embedded_network, tmp_path):
    leaky(200, 3).write_csv(tmp_path / "table.csv")
    result = run_json("--dir", embedded_network.path, "leak", tmp_path / "table.csv", "--target", "y")
    assert result["leaks"][0]["columns"] == ["x0", "x1"]


def test_the_command_records_a_finding_that_verifies(embedded_network, tmp_path):
    leaky(200, 3).write_csv(tmp_path / "table.csv")
    where = ("--dir", embedded_network.path, "--as", "org3")
    result = run_json("leak", tmp_path / "table.csv", "--target", "y", "--record", *where)
    finding = result.pop("finding")
    assert result == run_json("leak", tmp_path / "table.csv", "--target", "y")
    run("finding", "verify", finding["receipt"], *where)
