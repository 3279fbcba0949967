"""What a federated model is compared with: each organisation alone, and all the rows in one place."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils.data import ConcatDataset, Dataset, TensorDataset

from gradledger.local.models import BuiltInLoss, Mlp, fitting_threads
from gradledger.simulation.outcome import Metrics
from gradledger.simulation.recipe import Recipe
from gradledger.simulation.subjects import Subject
from gradledger.sums.preparation import Preparation
from gradledger.tensors.layout import Layout
from gradledger.terms.layers import outer_layers
from gradledger.terms.runnable import SECURE_SUM
from gradledger.terms.settings import Settings, Training
from gradledger_chaincode.learning.spec import JobSpec

ROWS_AT_A_TIME = 4096
LEAST_ERROR = (
    1e-3  # Our sums are exact, but with no doubt at all a constant column would get an endless scale.
)


class Comparison(NamedTuple):
    metrics: Metrics
    sites: Metrics
    never_predicted: list[str]


def compare(spec: JobSpec, subject: Subject, release_at: Callable[[str], nn.Module]) -> Comparison:
    """Each of the `metrics` is a mean over the organisations, each on its test set. They are those of the
    release, of its own model, of one model of all the rows, and of a guess that is the same for every row.

    `release_at` gives the release with an organisation's local tensors.
    """
    orgs, judge, tests = list(subject.parts), subject.judge, subject.tests
    distinct = orgs[:1] if subject.shares_test else orgs
    federated = {org: judge(release_at(org), tests[org]) for org in (orgs if spec.local else distinct)}
    sites = (
        {org: judge(release_at(org), subject.parts[org]) for org in orgs}
        if subject.shares_test
        else federated
    )
    alone = [
        judge(train_in_one_place(spec, subject.recipe, [subject.parts[org]]), tests[org]) for org in orgs
    ]
    pooled = train_in_one_place(spec, subject.recipe, list(subject.parts.values()))
    metrics = {
        "federated": _mean(verdict.scores for verdict in federated.values()),
        "alone": _mean(verdict.scores for verdict in alone),
        "pooled": _mean(judge(pooled, tests[org]).scores for org in distinct),
        "constant": _mean(verdict.constant for verdict in federated.values()),
    }
    missed = [verdict.never_predicted for verdict in federated.values()]
    return Comparison(
        metrics,
        {org: verdict.scores for org, verdict in sites.items()},
        [label for label in missed[0] if all(label in labels for labels in missed)],
    )


def train_in_one_place(spec: JobSpec, recipe: Recipe, parts: Sequence[Dataset[Any]]) -> nn.Module:
    """With no noise. It takes the job's local steps, and two more a round for the neighbours' gradients."""
    settings = Settings.of(spec)
    changes: dict[str, object] = {"local_steps": settings.training.local_steps + 2}
    if spec.privacy:
        # A clip and a rate chosen for noisy gradients do not suit exact ones.
        changes |= {"learning_rate": None, "clip": Training().clip}
    if spec.privacy and spec.algorithm == SECURE_SUM:
        changes["batch_size"] = Training().batch_size  # So the yardsticks are the same for every algorithm.
    settings = settings.model_copy(update={"training": settings.training.model_copy(update=changes)})
    plain = spec.model_copy(
        update={"privacy": None, "algorithm": "consensus", "settings": settings.model_dump()}
    )
    recipe, layout = recipe.copy(), Layout(spec.tensors)
    with fitting_threads(recipe.model), _scaled_as_in(spec, recipe, _joined(parts)) as rows:
        learner, weights = recipe.learner(plain, rows), np.zeros(layout.length, layout.vector_dtype)
        learner.weights.store(weights, trainable_only=False)
        for round in range(1, spec.rounds + 1):
            learner.adapt(weights, round)
    return recipe.model.eval()


@contextmanager
def _scaled_as_in(spec: JobSpec, recipe: Recipe, rows: Dataset[Any]) -> Iterator[Dataset[Any]]:
    """A private MLP scales its rows where it can. Its yardsticks always do, or loose ranges would flatter it.

    Afterwards the model suits rows as they were.
    """
    is_ours = isinstance(recipe.model, Mlp) and isinstance(recipe.loss, BuiltInLoss) and outer_layers(spec)
    if not (spec.privacy and is_ours and type(rows) is TensorDataset) or spec.start_from:
        yield rows
        return
    data, (inputs, targets) = Settings.of(spec).columns, rows.tensors
    inputs = inputs.flatten(1)
    preparation = Preparation(data, inputs.shape[1], may_whiten=False)
    parts = preparation.first_parts()
    pieces = [slice(start, start + ROWS_AT_A_TIME) for start in range(0, len(inputs), ROWS_AT_A_TIME)]
    for stage in preparation.stages:
        totals = [preparation.total(stage, parts, inputs[at].numpy(), targets[at].numpy()) for at in pieces]
        preparation.apply(stage, parts, np.sum(totals, axis=0) / len(inputs), LEAST_ERROR)
    centre, scale, target = (torch.from_numpy(parts[name]).float() for name in ("centre", "scale", "target"))
    targets = targets if data.classes else (targets - target[0]) * target[1]
    yield TensorDataset(inputs.sub_(centre).mul_(scale), targets)
    layers = [layer for layer in recipe.model.modules() if isinstance(layer, nn.Linear)]
    first, last = (
        (each.weight.detach().numpy(), each.bias.detach().numpy()) for each in (layers[0], layers[-1])
    )
    preparation.fold(parts, first, last)


def _joined(parts: Sequence[Any]) -> Dataset[Any]:
    """Tensors are copied into one, since a batch of them is then taken in one piece."""
    if all(type(part) is TensorDataset for part in parts):
        columns = list(zip(*(part.tensors for part in parts), strict=True))
        if all(len({tensor.shape[1:] for tensor in column}) == 1 for column in columns):
            return TensorDataset(*map(torch.cat, columns))
    return ConcatDataset(parts)


def _mean(scores: Iterable[dict[str, float]]) -> dict[str, float]:
    """Of the scores that all have: a test set of one class has no AUROC."""
    first, *others = scores
    shared = (name for name in first if all(name in other for other in others))
    return {name: fmean(each[name] for each in (first, *others)) for name in shared}
