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


@pytest.mark.parametrize("target", [{"target_range": [-100, 300]}, {"classes": [0, 1]}])
def test_loose_ranges_do_not_weaken_a_private_jobs_yardstick(target):
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 1000))
    frame = pl.DataFrame({"a": a, "b": b, "y": (a > b).astype(int) if "classes" in target else a - b})
    job = {"data": {"target": "y", "range": [-50, 150], **target}, "privacy": {"unit": "row"}}
    spec, _ = make_spec(job, frame.head(1))
    parts, test = split(spec, frame, seed=0)
    own, settings = parts["org1"], Settings.of(spec)
    before = own.inputs.copy()

    recipe = Recipe(build_model(settings, seed=0), built_in_loss(settings))
    assert score(spec, train_in_one_place(spec, recipe, [as_dataset(own)]), test) > 0.95
    assert (own.inputs == before).all()
