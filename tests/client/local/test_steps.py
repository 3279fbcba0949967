"""Any batch and any step, the state that users name, and the metrics that they add."""

import copy
import os
import random
from collections import Counter, namedtuple
from dataclasses import dataclass

import numpy as np
import psutil
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import Dataset, TensorDataset, default_collate

import gradledger
from gradledger.errors import InputError
from gradledger.local.learner import TorchLearner
from gradledger.local.metrics import Metric
from gradledger.local.objective import Step
from gradledger.local.rows import Rows
from gradledger.local.scores import class_scores
from gradledger.local.weights import describe
from gradledger.simulation.judging import OwnJudge
from gradledger.simulation.recipe import Recipe
from gradledger.standard_errors import STATED
from tests.support.learning import make_spec

PRIVACIES = ["off", {"epsilon": 100}]
Pair = namedtuple("Pair", "words labels")


@dataclass
class Record:
    words: torch.Tensor
    labels: torch.Tensor
    source: str = "ward"


class Opaque:
    def __init__(self, words, labels):
        self.words, self.labels = words, labels


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.output = nn.Embedding(3, 4, padding_idx=0), nn.Linear(4, 2)

    def forward(self, words):
        return self.output(self.words(words).sum(dim=1) / (words > 0).sum(dim=1, keepdim=True).clamp(min=1))


TEXTS = [("ab"[number % 2] * (1 + number % 5), number % 2) for number in range(40)]


def pad(items):
    words = [torch.tensor([" ab".index(letter) for letter in text]) for text, _ in items]
    return nn.utils.rnn.pad_sequence(words, batch_first=True), torch.tensor([label for _, label in items])


def step(model, batch):
    outputs = model(batch.words)
    return functional.cross_entropy(outputs, batch.labels), outputs, batch.labels


def in_bfloat16(model, batch):
    with torch.autocast("cpu", torch.bfloat16):
        return step(model, batch)


def learner_of(model, loss, rows, privacy="off", training=(), **options):
    training = {"local_steps": 10, "batch_size": 20, "learning_rate": 0.5, **dict(training)}
    job = {"privacy": privacy, "rounds": 2, "algorithm": "consensus", "training": training}
    spec, weights = make_spec(job, model=model)
    return TorchLearner(spec, "org1", len(rows), model, loss, rows, **options), weights


@pytest.mark.parametrize("privacy", PRIVACIES)
@pytest.mark.parametrize(
    ("collate", "loss"),
    [
        (pad, functional.cross_entropy),
        (lambda items: Pair(*pad(items)), Step(step)),
        (lambda items: Record(*pad(items)), Step(in_bfloat16)),
        (lambda items: Opaque(*pad(items)), Step(step)),
        (list, Step(lambda model, items: step(model, Pair(*pad(items))))),
    ],
    ids=["loss", "named tuple", "data class in bfloat16", "any object", "plain text"],
)
def test_texts_of_unequal_length_are_learnt(collate, loss, privacy, caplog):
    torch.manual_seed(0)
    learner, weights = learner_of(model := Bag(), loss, Rows(TEXTS, collate=collate), privacy)
    learner.adapt(weights, 1)
    words, labels = pad(TEXTS)
    assert (model(words).argmax(dim=1) == labels).all()
    assert learner.metrics(weights, 2)["accuracy"] > 0.5 and not caplog.records


@pytest.mark.parametrize("privacy", PRIVACIES)
def test_a_batch_in_pieces_gives_the_whole_batchs_gradient(privacy, monkeypatch):
    monkeypatch.setattr("gradledger.privacy.noise.add_noise", lambda sums, _: list(sums))
    start, data, found = nn.Linear(3, 2), TensorDataset(torch.randn(20, 3), torch.arange(20) % 2), []
    for micro_batch, passes in ((None, 1), (8, 3)):
        model, calls = copy.deepcopy(start), []
        learner, weights = learner_of(
            model, nn.CrossEntropyLoss(), Rows(data), privacy, micro_batch=micro_batch
        )
        model.register_forward_hook(lambda *_, calls=calls: calls.append(1))
        found.append(learner.gradient(weights))
        assert len(calls) == passes
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize("micro_batch", [1, 8])
def test_class_weights_act_across_the_pieces_of_a_batch(micro_batch):
    torch.manual_seed(0)
    inputs, labels, model = torch.randn(20, 3), torch.arange(20) % 3, nn.Linear(3, 3)
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 9, 1]), ignore_index=2)
    rows = Rows(TensorDataset(inputs, labels))
    learner, weights = learner_of(model, loss, rows, training={"clip": 100}, micro_batch=micro_batch)
    whole = torch.autograd.grad(loss(model(inputs), labels), list(model.parameters()))
    np.testing.assert_allclose(learner.gradient(weights), learner.weights.flatten(whole), atol=1e-6)


def test_a_rows_random_numbers_do_not_depend_on_which_rows_share_its_pass():
    seen = []

    def tossing(model, batch):
        seen.append((random.random(), np.random.rand()))
        return model(batch).mean()

    rows = Rows([torch.ones(3)] * 20, collate=default_collate)
    learner, weights = learner_of(nn.Linear(3, 1), Step(tossing), rows, {}, micro_batch=5)
    seen.clear()
    learner.gradient(weights)
    learner.gradient(weights)
    assert list(Counter(seen).values()) == [4, 4]


def test_a_step_that_remembers_rows_is_refused_under_privacy_and_one_with_a_generator_is_not():
    running, generator = {"mean": 0.0}, np.random.default_rng(0)

    def centring(model, batch):
        outputs = model(batch)
        running["mean"] = 0.9 * running["mean"] + 0.1 * outputs.detach().mean().item()
        return (outputs - running["mean"]).square().mean()

    torch.manual_seed(0)
    rows, model = Rows([torch.ones(3)] * 20, collate=default_collate), nn.Linear(3, 1)
    with pytest.raises(InputError, match="remember earlier rows"):
        learner_of(model, Step(centring), rows, {})
    learner_of(model, Step(lambda model, batch: model(batch).mean() * generator.random()), rows, {})
    assert model.weight.isfinite().all()


@pytest.mark.parametrize("privacy", PRIVACIES)
def test_weights_that_would_silently_never_train_are_refused(privacy):
    def checkpointed(model, batch):
        return model[1](checkpoint(model[0], batch.requires_grad_(), use_reentrant=True)).mean()

    rows, other = Rows([torch.ones(3)] * 20, collate=default_collate), nn.Linear(3, 1)
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    both = torch.optim.SGD([*model.parameters(), *other.parameters()], 1)
    for message, function, optimizer in (
        ("use_reentrant=False", checkpointed, None),
        ("must run the model it is given", lambda _, batch: other(batch).mean(), None),
        ("not the model's", lambda model, batch: (model(batch) * other.bias).mean(), both),
    ):
        with pytest.raises(InputError, match=message):
            learner, weights = learner_of(model, Step(function), rows, privacy, optimizer=optimizer)
            learner.adapt(weights, 1)


class Augmented(Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        noise = torch.tensor([random.random(), np.random.rand(), float(torch.rand(()))])
        return {"noise": noise, "reader": os.getpid()}


@pytest.mark.parametrize("privacy", PRIVACIES)
def test_workers_augment_each_item_anew_and_end_with_the_learner(privacy):
    seen = []

    def step(model, batch):
        seen.extend(zip(batch["reader"].tolist(), batch["noise"].tolist(), strict=True))
        return model(batch["noise"]).square().mean()

    rows = Rows(Augmented(), collate=default_collate, workers=2)
    learner, weights = learner_of(nn.Linear(3, 1), Step(step), rows, privacy, {"local_steps": 3})
    seen.clear()
    assert learner.adapt(weights, 1) > 0
    readers = {reader for reader, _ in seen}
    assert len(readers) == 2 and os.getpid() not in readers
    assert all(len({noise[place] for _, noise in seen}) > 55 for place in range(3))
    learner.close()
    assert not any(map(psutil.pid_exists, readers))


@pytest.mark.parametrize("workers", [0, 1])
def test_no_known_seed_fixes_the_augmentation_of_private_rows(workers):
    def drawn():
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        seen = []

        def step(model, batch):
            seen.append(batch["noise"][0].tolist())
            return model(batch["noise"]).mean()

        rows = Rows(Augmented(), collate=default_collate, workers=workers)
        learner, weights = learner_of(nn.Linear(3, 1), Step(step), rows, {})
        learner.gradient(weights)
        learner.close()
        return np.array(seen[-1])

    assert (drawn() != drawn()).all()


def test_rows_read_ahead_go_when_their_person_withdraws():
    seen = []

    def step(model, batch):
        seen.extend(batch.tolist())
        return model(batch[:, None].float()).mean()

    rows = Rows(list(range(40)), ["ann", "bo"] * 20, collate=default_collate, workers=1)
    learner, weights = learner_of(nn.Linear(1, 1), Step(step), rows)
    learner.adapt(weights, 1)
    learner.exclude({"name": ["bo"]})
    seen.clear()
    learner.adapt(weights, 2)
    learner.close()
    assert set(seen) == set(range(0, 40, 2))


def contrastive(model, batch):
    first, second = model(batch["rows"]), model(batch["rows"].flip(1))
    return functional.cross_entropy(first @ second.T, torch.arange(len(first)))


def centred(model, batch):
    outputs = model(batch["rows"])
    return functional.cross_entropy(outputs - outputs.mean(0), batch["labels"])


def weighted(model, batch):
    return functional.cross_entropy(model(batch["rows"]), batch["labels"], torch.tensor([1.0, 9]))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (contrastive, "depends on the other rows"),
        (centred, "depends on the other rows"),
        (weighted, "class weights within `step`"),
        (lambda model, batch: {"loss": 1}, "must return the mean loss"),
    ],
)
def test_a_step_that_needs_its_rows_together_is_refused_under_privacy(step, message):
    rows = Rows([{"rows": torch.randn(8), "labels": 0}] * 9, collate=default_collate)
    with pytest.raises(InputError, match=message):
        learner_of(nn.Linear(8, 2), Step(step), rows, {})


class Holder:
    def __init__(self, held=None):
        self.held = held

    def state_dict(self):
        return self.held

    def load_state_dict(self, held):
        self.held = held


def test_named_state_survives_a_restart():
    def make(held):
        state = {"average": torch.optim.swa_utils.AveragedModel(nn.Linear(2, 2)), "other": Holder(held)}
        return learner_of(Bag(), functional.cross_entropy, Rows(TEXTS, collate=pad), state=state)[0], state

    held = {1: (2.5, "tensor", None), "counts": Counter({3: 1}), "lists": [["tensor", 0], float("inf")]}
    (first, before), (second, after) = make({**held, "array": np.arange(3)}), make(None)
    second.restore(first.checkpoint(), None)
    torch.testing.assert_close(after["average"].state_dict(), before["average"].state_dict())
    assert after["other"].held.pop("array").tolist() == [0, 1, 2]
    assert after["other"].held == held and isinstance(after["other"].held["counts"], Counter)
    with pytest.raises(InputError, match="'other' holds a builtin_function"):
        make({"code": print})


@pytest.mark.parametrize(("classes", "spread"), [(2, 0.2), (2, 2), (2, 20), (4, 2)])
def test_the_private_evaluation_is_near_the_exact_one(classes, spread):
    torch.manual_seed(0)
    labels = (torch.rand(3000) ** 2 * classes).long()
    inputs = (torch.randn(3000, classes) + functional.one_hot(labels)) * spread
    model = nn.Linear(classes, classes)
    model.load_state_dict({"weight": torch.eye(classes), "bias": torch.arange(classes) / 4.0})
    metrics = {"label": Metric(lambda outputs, targets: targets, 0, 3)}
    results = []
    for privacy in PRIVACIES:
        rows = Rows(TensorDataset(inputs, labels))
        learner, weights = learner_of(
            model, nn.CrossEntropyLoss(), rows, privacy, {"batch_size": 3000}, test=rows, metrics=metrics
        )
        assert learner.metrics(weights, 2)["label"] == pytest.approx(labels.numpy().mean(), abs=0.02)
        results.append(learner.evaluate(describe(model)[1]))
    exact, noisy = results
    assert {"log_loss", "balanced_accuracy", "label"} < noisy.keys() and ("auroc" in noisy) == (classes == 2)
    if spread > 1:  # Under privacy a row's loss is cut at 4.
        cut = float(
            functional.cross_entropy(model(inputs), labels, reduction="none").detach().clamp(max=4).mean()
        )
        exact |= {"loss": cut, "log_loss": cut}
    exact, noisy = ({name: each[name] for name in each.keys() - STATED.values()} for each in (exact, noisy))
    assert noisy == pytest.approx(exact, rel=0.03)


def of_probabilities(model, batch):
    chances = model(batch[0]).sigmoid()
    return functional.binary_cross_entropy(chances, batch[1]), chances, batch[1]


@pytest.mark.parametrize("privacy", PRIVACIES)
@pytest.mark.parametrize(
    "loss", [nn.BCEWithLogitsLoss(), Step(of_probabilities)], ids=["logit", "probability"]
)
def test_a_model_with_one_output_is_scored_as_two_classes(loss, privacy):
    torch.manual_seed(0)
    flags = (torch.rand(3000, 1) < 0.3).float()
    inputs, model = torch.randn(3000, 1) + 2 * flags - 1, nn.Linear(1, 1)
    model.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    data = TensorDataset(inputs, flags)
    learner, _ = learner_of(model, loss, Rows(data), privacy, {"batch_size": 3000}, test=Rows(data))
    exact = class_scores(torch.cat([0 * inputs, inputs], dim=1).numpy(), flags[:, 0].long().numpy())
    recipe = Recipe(model, None, step=loss.function) if isinstance(loss, Step) else Recipe(model, loss)
    for scores in learner.evaluate(describe(model)[1]), OwnJudge(recipe, None)(model, data).scores:
        assert {name: scores[name] for name in exact} == pytest.approx(exact, rel=0.03) and "auroc" in exact


@pytest.mark.parametrize(
    ("held_out", "baselines"),
    [(2000, {"constant_accuracy", "constant_log_loss"}), (2, set())],
    ids=["one class", "both classes"],
)
def test_no_score_is_published_for_a_class_that_the_noise_hides(held_out, baselines):
    data = TensorDataset(torch.randn(2000, 2), torch.zeros(2000).long())
    model, test = nn.Linear(2, 2), Rows(TensorDataset(*data[:held_out]))
    learner, _ = learner_of(model, nn.CrossEntropyLoss(), Rows(data), {}, {"batch_size": 2000}, test=test)
    assert (
        learner.evaluate(describe(model)[1]).keys() == {"count", "loss", "log_loss", "accuracy"} | baselines
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass `loss.*or `step"),
        ({"loss": print, "step": print}, "either `loss` or `step`"),
        ({"step": 3}, "`step` must be a function"),
        ({"step": print, "workers": -1}, "`workers` must be"),
        ({"step": print, "micro_batch": 0}, "`micro_batch` must be"),
        ({"step": print, "metrics": {"loss": print}}, "another name"),
        ({"step": print, "metrics": {"two words": print}}, "cannot name a metric"),
        ({"step": print, "metrics": {"wide": Metric(print, 0, float("inf"))}}, "finite range"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(InputError, match=message):
        gradledger.Trainer(None, "job", Bag(), TEXTS, **options)
