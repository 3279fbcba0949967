"""Exact Shapley values against `shap`, and the time to score a large file."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, SHARED, Comparison, Sample, main, rival_python, run, run_timed
from gradledger_analytics.doping import explanations, synthetic
from gradledger_analytics.doping.convnet import default_convnet

BACKGROUND_ROWS = 100
TOLERANCE = 1e-5


def comparisons(quick: bool) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as scratch:
        yield _shapley(Path(scratch), samples=60 if quick else 607, repeats=1 if quick else 3)
        yield _scoring(Path(scratch), samples=10_000 if quick else 100_000, repeats=1 if quick else 3)


def _shapley(scratch: Path, samples: int, repeats: int) -> Comparison:
    model = default_convnet()
    rows, background = (
        synthetic.cases(count, seed).select(model.markers).to_numpy()
        for count, seed in [(samples, 3), (BACKGROUND_ROWS, 4)]
    )
    ours = []
    for _ in range(repeats):
        started, cpu = time.perf_counter(), time.process_time()
        values = explanations.shapley_values(explanations.coalition_values(model, rows, background))
        ours.append(Sample(time.perf_counter() - started, time.process_time() - cpu))

    task = {"model": model.model_dump(), "samples": rows.tolist(), "background": background.tolist()}
    (scratch / "task.json").write_text(json.dumps(task))
    python = rival_python("shap", "shap==0.51.0")
    theirs = run_timed(python, ROOT / "benchmarks/rivals/shap_exact.py", scratch / "task.json", repeats)
    difference = np.abs(values - theirs[0].reported()["values"]).max()
    return Comparison(
        f"exact Shapley values of {samples} samples over {BACKGROUND_ROWS} background rows",
        "shap's Exact explainer, warm",
        ours,
        theirs,
        target=5,
        holds=difference <= TOLERANCE,
        note=f"the values differ by at most {difference:.1g}; the limit is {TOLERANCE:g}",
    )


def _scoring(scratch: Path, samples: int, repeats: int) -> Comparison:
    synthetic.cases(samples, seed=5).write_csv(scratch / "samples.csv")
    command = [sys.executable, "-m", "gradledger", "doping", "score", scratch / "samples.csv", "--json"]
    ours = [run(*command, "--abps", SHARED / "data/blood/sysdata.rda") for _ in range(repeats)]
    return Comparison(
        f"`doping score --abps` on {samples:,} samples", "a budget of 10 s", ours, [Sample(10)], target=1
    )


if __name__ == "__main__":
    main(comparisons)
