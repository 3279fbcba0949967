"""The examples, and models of every kind, through a real ledger."""

import copy
import os
import runpy
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

import gradledger
from gradledger.ledger.records import read_status
from gradledger.local.examples import load_examples
from gradledger.terms.settings import Settings
from tests.support.learning import ORGS, Tied, federate, make_spec, score
from tests.support.own_jobs import start, together

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    subprocess.run([sys.executable, EXAMPLES / "make_data.py", folder], check=True)
    return folder


@pytest.mark.parametrize(
    ("example", "least"), [("tables/regress", 0.7), ("sensors/summary", 0.6), ("sensors/convnet", 0.4)]
)
def test_a_yaml_example_learns(data, example, least):
    spec, initial = make_spec(EXAMPLES / f"{example}.yaml")
    folder = data / example.partition("/")[0]
    examples = {name: load_examples(Settings.of(spec), folder / f"{name}.csv") for name in (*ORGS, "test")}
    test = examples.pop("test")
    assert score(spec, federate(spec, initial, examples), test) > least


def test_training_evaluating_predicting_and_continuing(embedded_network, data):
    def file_of(name):
        return data / "tables" / f"{name}.csv"

    def run(example, **options):
        job = start(embedded_network, EXAMPLES / "tables" / example, file_of)
        return together(
            embedded_network, lambda session: gradledger.train(session, job, file_of(session.org), **options)
        )

    test = file_of("test")
    released = run("classify.yaml", test=test)[0]
    exact = gradledger.model.evaluate(released, test)
    assert exact["accuracy"] > 0.8
    assert gradledger.model.row_losses(released, test).mean() == pytest.approx(exact["loss"])
    rows = pl.read_csv(test)
    predictions = gradledger.model.predict(released, rows.drop("injured"))
    assert (predictions["prediction"] == rows["injured"]).mean() == pytest.approx(exact["accuracy"])

    with gradledger.Session(embedded_network.path, "org2") as session:
        evaluations = read_status(session, "injuries").evaluations.values()
    published = [evaluation.metrics["accuracy"] for evaluation in evaluations]
    assert len(published) == 4 and exact["accuracy"] not in published
    assert sum(published) / 4 == pytest.approx(exact["accuracy"], abs=0.06)
    assert all(2.9 < evaluation.spent.epsilon <= 3 for evaluation in evaluations)

    continued = run("continue.yaml")[0]
    assert continued.spec.initial == released.release.model
    assert gradledger.model.evaluate(continued, test)["accuracy"] > 0.8


@pytest.mark.slow
def test_the_own_model_example(embedded_network, data):
    folder = EXAMPLES / "own_model"
    env = {**os.environ, "GRADLEDGER_DIR": str(embedded_network.path), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, folder / "propose.py", "org1"], env=env, check=True)
    start(embedded_network, None, lambda org: data / "tables" / f"{org}.csv", rows=600)
    commands = [[sys.executable, folder / "train.py", org, data / "tables" / f"{org}.csv"] for org in ORGS]
    with ThreadPoolExecutor(len(ORGS)) as pool:
        outputs = list(
            pool.map(
                lambda command: subprocess.check_output(command, env=env, text=True, timeout=280), commands
            )
        )

    theirs = runpy.run_path(str(folder / "model.py"))
    model, (*inputs, targets) = (
        theirs["InjuryNet"](),
        theirs["load_athletes"](data / "tables" / "test.csv").tensors,
    )
    model.load_state_dict(safetensors.torch.load_file(outputs[0].splitlines()[-1]), strict=True)
    assert (model(*inputs).argmax(1) == targets).float().mean() > 0.8


def resnet_sized():
    """11.8 million weights with BatchNorm, as ResNet-18 has 11.7."""
    widths = [3, 512, 512, 512, 512, 512, 512]
    blocks = [
        nn.Sequential(nn.Conv2d(before, 512, 3, padding=1, bias=False), nn.BatchNorm2d(512), nn.ReLU())
        for before in widths[:-1]
    ]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 2))


@pytest.mark.parametrize(
    ("make_model", "inputs", "privacy"),
    [
        pytest.param(Tied, torch.randint(5, (8, 3)), {}, id="tied"),
        pytest.param(lambda: nn.Linear(3, 2).bfloat16(), torch.randn(8, 3).bfloat16(), {}, id="bfloat16"),
        pytest.param(resnet_sized, torch.randn(8, 3, 2, 2), "off", id="resnet", marks=pytest.mark.slow),
    ],
)
def test_a_model_of_any_kind_loads_strictly_from_its_release(
    embedded_network, tmp_path, make_model, inputs, privacy
):
    initial, rows = make_model(), TensorDataset(inputs, torch.arange(8) % 2)
    torch.save(inputs, tmp_path / "rows")
    terms = {
        "name": f"own-{secrets.token_hex(4)}",
        "rounds": 2,
        "privacy": privacy,
        "training": {"local_steps": 1},
    }
    job = start(embedded_network, terms, lambda org: tmp_path / "rows", model=initial, rows=8)

    def train(session):
        model = copy.deepcopy(initial)
        with gradledger.Trainer(
            session, job, model, rows, cross_entropy, torch.optim.SGD(model.parameters(), 0.01)
        ) as trainer:
            assert next(trainer.rounds()).round == 1
            return trainer.finish(), model

    released, trained = together(embedded_network, train)[-1]
    loaded = make_model()
    loaded.load_state_dict(safetensors.torch.load_file(released.path), strict=True)
    torch.testing.assert_close(loaded.state_dict(), trained.state_dict(), rtol=0, atol=0)
    assert not torch.equal(next(loaded.parameters()), next(initial.parameters()))


def test_after_ctrl_c_a_new_trainer_goes_on_with_the_schedule(embedded_network, tmp_path):
    torch.save(inputs := torch.randn(8, 3), tmp_path / "rows")
    terms = {"name": f"own-{secrets.token_hex(4)}", "rounds": 6, "training": {"schedule": "constant"}}
    job = start(embedded_network, terms, lambda org: tmp_path / "rows", model=nn.Linear(3, 2), rows=8)

    def make_trainer(session, on_step):
        model, rows = nn.Linear(3, 2), TensorDataset(inputs, torch.arange(8) % 2)
        optimizer = torch.optim.SGD(model.parameters(), 0.64)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        optimizer.register_step_pre_hook(lambda *_: on_step(optimizer.param_groups[0]["lr"]))
        return gradledger.Trainer(session, job, model, rows, cross_entropy, optimizer, scheduler=scheduler)

    def interrupt_round_5(rate):
        if rate < 0.05:
            raise KeyboardInterrupt

    def train(session):
        if session.org == "org2":
            with make_trainer(session, interrupt_round_5) as stopped:
                with pytest.raises(KeyboardInterrupt):
                    stopped.finish()
                with pytest.raises(gradledger.InputError, match="interrupted or closed; make a new one"):
                    stopped.finish()
            with pytest.raises(gradledger.InputError, match="make a new one"), stopped:
                pass
        rates = set()
        with make_trainer(session, rates.add) as trainer:
            trainer.finish()
        return rates

    assert together(embedded_network, train)[1] == {0.04, 0.02}
