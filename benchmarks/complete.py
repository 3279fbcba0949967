"""`complete` against TensorLy's masked `parafac`, and its memory on a tensor of 10^10 cells."""

import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from benchmarks.harness import ROOT, Comparison, Sample, main, rival_python, run, run_timed
from gradledger_analytics.completion.solver import predict

TIMER = ROOT / "benchmarks/rivals/analytics.py"
HIDDEN = 20_000
EQUAL = 1.005  # Both sides reach the noise floor, where errors differ in the fourth digit.


def synthetic(shape, count, seed):
    """Cells of a rank-5 tensor with 1% noise."""
    random = np.random.default_rng(seed)
    cells = np.array(np.unravel_index(random.choice(math.prod(shape), count, replace=False), shape))
    values = predict([random.normal(size=(rows, 5)) for rows in shape], cells)
    return cells, values + 0.01 * values.std() * random.normal(size=count)


def sampled(tensor, count, seed):
    cells = np.random.default_rng(seed).permutation(np.argwhere(~np.isnan(tensor)))[:count].T
    return cells, tensor[tuple(cells)]


def _against_tensorly(folder: Path, repeats: int) -> Iterator[Comparison]:
    python = rival_python("tensorly", "tensorly==0.10.0", "numpy==2.4.6", "scipy==1.17.1")
    run(python, TIMER, "save_kinetic", folder / "kinetic.npy")
    kinetic = np.load(folder / "kinetic.npy")
    tensors = [
        ("100³", (100,) * 3, 5, 3, synthetic),
        ("kinetic", kinetic.shape, 4, 2, lambda _, *rest: sampled(kinetic, *rest)),
    ]
    for name, shape, rank, target, draw in tensors:
        paths = [folder / f"{seed}.npz" for seed in range(repeats)]
        for seed, path in enumerate(paths):
            cells, values = draw(shape, math.prod(shape) // 10 + HIDDEN, seed)
            known = {"cells": cells[:, HIDDEN:], "values": values[HIDDEN:]}
            np.savez(
                path, shape=shape, rank=rank, hidden=cells[:, :HIDDEN], hidden_values=values[:HIDDEN], **known
            )
        for start in ("svd", "random"):
            ours = run_timed(sys.executable, TIMER, "gradledger_complete", *paths)
            theirs = run_timed(python, TIMER, "tensorly", start, *paths)
            mine, other = ([sample.reported()["error"] for sample in side] for side in (ours, theirs))
            yield Comparison(
                f"complete, {name}, 10% observed",
                f"TensorLy parafac, {start} start",
                ours,
                theirs,
                target,
                holds=median(mine) <= EQUAL * median(other),
                note=f"held-out error {median(mine):.5f} (worst {max(mine):.5f}), "
                f"theirs {median(other):.5f} (worst {max(other):.5f})",
            )


def _memory(folder: Path) -> Comparison:
    cells, values = synthetic((10_000, 1_000, 1_000), 1_000_000 + HIDDEN, 0)
    table = pl.DataFrame(cells.T, ["i", "j", "k"], orient="row").with_columns(value=values)
    table[HIDDEN:].write_csv(folder / "cells.csv")
    table[:HIDDEN].drop("value").write_csv(folder / "at.csv")
    command = ("complete", folder / "cells.csv", "--rank", 5, "--at", folder / "at.csv", "--json")
    done = run(sys.executable, "-m", "gradledger", *command)
    error = np.linalg.norm(done.reported()["values"] - values[:HIDDEN]) / np.linalg.norm(values[:HIDDEN])
    return Comparison(
        "memory of the complete command, 10^6 cells of 10^4 × 10^3 × 10^3",
        "a limit of 1 GB",
        [Sample(done.peak_bytes / 1e6, done.cpu_seconds)],
        [Sample(1000)],
        1,
        unit="MB",
        holds=error < 0.02,
        note=f"{done.value:.1f} s, held-out error {error:.4f} with 1% noise",
    )


def comparisons(quick: bool) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _against_tensorly(Path(folder), 1 if quick else 5)
        yield _memory(Path(folder))


if __name__ == "__main__":
    main(comparisons)
