"""The cost of `cluster` at q = 2 against scikit-learn's default k-means, over many of its seeds."""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.harness import ROOT, SHARED, Comparison, main, rival_python, run_timed
from gradledger_analytics.arrays import standardised
from gradledger_analytics.tables import read_table

TIMER = ROOT / "benchmarks/rivals/analytics.py"
ROUNDING = 1e-9


def sensor_windows(name: str, size: int = 200) -> np.ndarray:
    """The mean and deviation of each channel over windows of a recording, standardised."""
    rows = read_table(SHARED / "data/sensors" / name).drop("subject", "label")
    windows = [
        np.r_[part[start : start + size].mean(axis=0), part[start : start + size].std(axis=0)]
        for part in (frame.to_numpy() for frame in rows.partition_by("recording", include_key=False))
        for start in range(0, len(part) - size, size // 2)
    ]
    return standardised(np.array(windows))


def _tasks(quick: bool) -> Iterator[tuple[str, np.ndarray, int]]:
    random = np.random.default_rng(0)
    wine = read_table(SHARED / "data/tables/winequality-red.csv").drop("quality").to_numpy()
    yield "shoulder windows", sensor_windows("shoulder_watch.csv.gz"), 7
    yield "red wines", standardised(wine), 6
    yield "30 blobs", random.uniform(-10, 10, (30, 4)).repeat(100, axis=0) + random.normal(size=(3000, 4)), 30
    if not quick:
        yield "sports windows", sensor_windows("wisdm_sports.csv.gz"), 6
        yield "uniform noise", random.random((5000, 8)), 10
        yield (
            "shoulder samples",
            read_table(SHARED / "data/sensors/shoulder_watch.csv.gz")[:, 3:].to_numpy(),
            7,
        )


def comparisons(quick: bool) -> Iterator[Comparison]:
    python = rival_python("scikit-learn", "scikit-learn==1.7.2", "numpy==2.4.6")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "points.npy"
        for name, points, k in _tasks(quick):
            np.save(path, points)
            ours = run_timed(sys.executable, TIMER, "gradledger_cluster", path, k, 1)
            theirs = run_timed(python, TIMER, "scikit_learn", path, k, 5 if quick else 20)
            seconds = [median(sample.value for sample in side) for side in (ours, theirs)]
            ours, theirs = (
                [replace(one, value=one.reported()["cost"]) for one in side] for side in (ours, theirs)
            )
            beaten = sum(sample.value < ours[0].value * (1 - ROUNDING) for sample in theirs)
            yield Comparison(
                f"cluster, {name}, {len(points):,} rows, k = {k}",
                "scikit-learn KMeans",
                ours,
                theirs,
                1 - ROUNDING,
                unit="cost",
                holds=not beaten,
                note=f"{beaten} of their {len(theirs)} seeds cost less; "
                f"{seconds[0]:.3g} s against {seconds[1]:.3g} s",
            )


if __name__ == "__main__":
    main(comparisons)
