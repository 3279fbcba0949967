"""The models that a release is compared with."""

import numpy as np
import polars as pl
import pytest

from gradledger.local.models import build_model, built_in_loss
from gradledger.local.rows import as_dataset
from gradledger.simulation.baselines import train_in_one_place
from gradledger.simulation.recipe import Recipe
from gradledger.terms.settings import Settings
from tests.support.learning import make_spec, score, split


def score_alone(frame, **data):
    spec, _ = make_spec({"data": {"target": "y", **data}, "privacy": {"unit": "row"}}, frame.head(1))
    parts, test = split(spec, frame, seed=0)
    own, settings = parts["org1"], Settings.of(spec)
    before = own.inputs.copy()
    recipe = Recipe(build_model(settings, seed=0), built_in_loss(settings))
    model = train_in_one_place(spec, recipe, [as_dataset(own)])
    assert (own.inputs == before).all()
    return score(spec, model, test)


@pytest.mark.parametrize("target", [{"target_range": [-100, 300]}, {"classes": [0, 1]}])
def test_loose_ranges_do_not_weaken_a_private_jobs_yardstick(target):
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 1000))
    frame = pl.DataFrame({"a": a, "b": b, "y": (a > b).astype(int) if "classes" in target else a - b})
    assert score_alone(frame, range=[-50, 150], **target) > 0.95


@pytest.mark.parametrize("spread", [0, 1e-4])
def test_nor_does_a_number_that_hardly_varies_beside_a_category(spread):
    random = np.random.default_rng(0)
    kind = random.choice(["p", "q", "r"], 1000)
    frame = pl.DataFrame(
        {"a": random.normal(0.5, spread, 1000), "kind": kind, "y": (kind == "p").astype(int)}
    )
    data = {"range": {"a": [0, 1]}, "categories": {"kind": ["p", "q", "r"]}, "classes": [0, 1]}
    assert score_alone(frame, **data) > 0.95
