"""The defaults on public data. `pytest -m slow -s` on this file prints the figures of docs/algorithms.md."""

from functools import cache

import numpy as np
import polars as pl
import pytest

from benchmarks.harness import rival_python
from gradledger.demo_data import write_demo
from gradledger.local.examples import load_examples
from gradledger.local.models import build_model, built_in_loss
from gradledger.local.rows import as_dataset
from gradledger.simulation.baselines import compare, train_in_one_place
from gradledger.simulation.recipe import Recipe
from gradledger.simulation.subjects import Files
from gradledger.terms.jobfile import JobFile
from gradledger.terms.settings import Settings
from tests.support.learning import federate, make_spec, released_model, score, split

SEEDS = (0, 1, 2)
ALGORITHMS = ["consensus", "gradient-exchange", "diffusion", "gradient-momentum", "fedavg"]
DIGITS = {"target": "label", "classes": list(range(10)), "range": [0, 16]}
WISDM = {
    "target": "label",
    "classes": ["walking", "jogging", "stairs", "kicking", "catch", "dribbling"],
    "range": {"ax": [-20, 20], "ay": [-20, 20], "az": [-20, 20]},
    "person": "subject",
    "window": {"length": 100, "recording": "recording"},
}


def pooled(spec, initial, parts):
    settings = Settings.of(spec)
    recipe = Recipe(build_model(settings, seed=0), built_in_loss(settings))
    return train_in_one_place(spec, recipe, [as_dataset(part) for part in parts.values()])


class Trial:
    """Mean accuracies in points, over several splits among four organisations and a test set."""

    def __init__(self, frame, data, by=None, seeds=SEEDS):
        self._job, self._header = {"data": data, "privacy": {"unit": "row"}}, frame.head(1)
        self._splits = [split(make_spec(self._job, self._header)[0], frame, seed, by) for seed in seeds]
        self.pooled = self._mean({}, pooled)

    def federated(self, job=(), **options):
        found = self._mean(dict(job), lambda *arguments: federate(*arguments, **options))
        print(f"\n{dict(job)} {list(options)}: {found:.1f}, pooled {self.pooled:.1f}")
        return found

    def _mean(self, job, train):
        scores = []
        for seed, (parts, test) in enumerate(self._splits):
            spec, initial = make_spec({**self._job, **job}, self._header, seed=seed)
            scores.append(score(spec, train(spec, initial, parts), test))
        return 100 * np.mean(scores)


@cache
def wisdm(shared):
    return Trial(pl.read_csv(shared / "data/sensors/wisdm_sports.csv.gz"), WISDM, by="subject")


@pytest.mark.slow
def test_the_demo_beats_training_alone_and_nears_pooling(tmp_path):
    results = []
    for seed in SEEDS:
        job, files, test = write_demo(tmp_path, seed)
        spec, initial = make_spec(job, seed=seed)
        parts = {org: load_examples(Settings.of(spec), file) for org, file in files.items()}
        release = dict.fromkeys(files, released_model(spec, federate(spec, initial, parts)))
        metrics = compare(spec, Files(JobFile.load(job), files, test, seed, None), release.get).metrics
        results.append([metrics[model]["accuracy"] for model in ("federated", "alone", "pooled")])
    federated, alone, pooled = 100 * np.mean(results, axis=0)
    print(f"\ndemo: {federated:.1f}, alone {alone:.1f}, pooled {pooled:.1f}")
    assert federated >= max(alone + 15, pooled - 6)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_nears_pooling_on_unseen_people(shared, algorithm):
    trial = wisdm(shared)
    assert trial.federated({"algorithm": algorithm, "privacy": "off"}) >= trial.pooled - 2
    assert trial.federated({"algorithm": algorithm}) >= trial.pooled - 4


@pytest.mark.slow
@pytest.mark.parametrize("privacy", [{"unit": "row"}, "off"])
def test_an_update_times_minus_100_costs_little(shared, privacy):
    trial, job = wisdm(shared), {"privacy": privacy}
    honest = trial.federated(job)
    for first in (1, 60):

        def tamper(org, round, vector, first=first):
            return vector * (-100 if org == "org2" and round >= first else 1)

        assert trial.federated(job, tamper=tamper) >= honest - 5


@pytest.mark.slow
def test_the_smallest_job_suits_a_few_hundred_rows_each():
    python = rival_python("scikit-learn", "scikit-learn==1.7.2", "numpy==2.4.6")
    (file,) = python.parents[1].rglob("digits.csv.gz")
    frame = pl.read_csv(file, has_header=False)
    trial = Trial(frame.rename({frame.columns[-1]: "label"}), DIGITS, seeds=range(12))
    # The gap is near 5.5 points, and the noise moves this mean by about 0.4.
    assert trial.federated() >= trial.pooled - 7
