"""`leak` against deepchecks and ppscore, on the nine reference tables and on a large one."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import ROOT, SHARED, Comparison, main, rival_python, run_timed

TIMER = ROOT / "benchmarks/rivals/analytics.py"
RIVALS = (
    "deepchecks==0.19.1",
    "ppscore==1.3.1",
    "scikit-learn==1.5.2",
    "numpy==1.26.4",
    "setuptools==80.9.0",
)


def large_table(path: Path, rows: int) -> dict:
    """50 columns, of which six leak: a noisy copy, a gap, a difference and a product of signs."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 50))
    y = (x[:, :10].sum(axis=1) + random.normal(0, 3, rows) > 0).astype(int)
    x[:, 44] = y + random.normal(0, 0.1, rows)
    x[y == 0, 45] = np.nan
    x[:, 46] = 10 * x[:, 46]
    x[:, 47] = x[:, 46] + y
    x[:, 49] = np.abs(x[:, 49]) * np.sign(x[:, 48]) * (2 * y - 1)
    pl.DataFrame(x, [f"x{at}" for at in range(50)], nan_to_null=True).with_columns(y=y).write_csv(path)
    leaks = [f"x{at}" for at in range(44, 50)]
    return {"path": str(path), "separator": ",", "target": "y", "task": "classification", "leaks": leaks}


def _tally(samples, tables) -> tuple[int, int]:
    pairs = list(zip(samples[0].reported()["blamed"], tables, strict=True))
    found = sum(len(set(blamed) & set(table["leaks"])) for blamed, table in pairs)
    return found, sum(len(blamed) for blamed, _ in pairs) - found


def comparisons(quick: bool) -> Iterator[Comparison]:
    python, repeats, rows = rival_python("leak", *RIVALS), 1 if quick else 3, 20_000 if quick else 100_000
    truth = json.loads((SHARED / "data/tables/truth.json").read_text())
    nine = [{"path": str(SHARED / "data/tables" / name), **facts} for name, facts in truth.items()]
    with tempfile.TemporaryDirectory() as folder:
        large = [large_table(Path(folder) / "large.csv", rows)]
        for work, tables, target in (("leak, nine tables", nine, 10), (f"leak, {rows:,} × 50", large, 5)):
            for rival in ("deepchecks", "ppscore"):
                ours = run_timed(sys.executable, TIMER, "gradledger_leak", json.dumps(tables), repeats)
                theirs = run_timed(python, TIMER, rival, json.dumps(tables), repeats)
                (found, alarms), (their_found, their_alarms) = _tally(ours, tables), _tally(theirs, tables)
                note = (
                    f"of {sum(len(table['leaks']) for table in tables)} leaking columns we find {found} with "
                    f"{alarms} false alarms, and they {their_found} with {their_alarms}"
                )
                yield Comparison(
                    work, rival, ours, theirs, target, holds=found >= their_found and not alarms, note=note
                )


if __name__ == "__main__":
    main(comparisons)
