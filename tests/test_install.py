"""Each way to install, into an environment with nothing of the checkout. The git URL gives HEAD."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv", path=Path(sys.executable).parent) or "uv"


def run(*command, cwd=ROOT):
    clean = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GRADLEDGER"))
    }
    result = subprocess.run(command, cwd=cwd, env=clean, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def environment(tmp_path):
    yield (path := tmp_path / "environment")
    shutil.rmtree(path)  # It takes gigabytes.


def with_uv(environment, source):
    """Quick, since uv links the pinned dependencies from its cache."""
    run(UV, "venv", "--python", sys.executable, environment)
    run(UV, "pip", "install", "--python", environment, "--constraints", "requirements.txt", source)


def with_pip(environment, source):
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin" / "pip", "install", source)


def wheel(folder):
    run(UV, "build", "--wheel", "--out-dir", folder)
    return next(folder.glob("*.whl"))


def repository(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("install", "source"),
    [
        (with_uv, wheel),
        pytest.param(with_pip, wheel, marks=pytest.mark.slow),
        pytest.param(with_pip, repository, marks=pytest.mark.slow),
    ],
)
def test_an_install_runs_the_demo_from_an_empty_folder(environment, install, source, tmp_path):
    install(environment, source(tmp_path / "dist"))

    [site] = environment.glob("lib/*/site-packages")
    tracked = run("git", "ls-tree", "-r", "--name-only", "HEAD").splitlines()
    sources = [Path(*Path(name).parts[1:]) for name in tracked if Path(name).parent.parts[1:2] != ()]
    shipped = [path for path in sources if path.parts[0].startswith("gradledger")]
    assert [path for path in shipped if not (site / path).is_file()] == []
    assert {path.parts[0] for path in shipped} == {
        path.parent.name for path in site.glob("gradledger*/py.typed")
    }

    (empty := tmp_path / "empty").mkdir()
    demo = environment / "bin" / "gradledger", "demo", "--rounds", "2", "--dir", "network", "--json"
    outcome = json.loads(run(*demo, cwd=empty))
    assert (outcome["audit_ok"], outcome["rounds"]) == (True, 2)
    assert (empty / outcome["model"]).is_file() and (empty / outcome["plot"]).is_file()


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_the_declared_lower_bounds_read_tables_draw_and_train(environment, tmp_path):
    run(UV, "venv", "--python", sys.executable, environment)
    # As a requirements file, so that its dependencies count as direct ones.
    lowest = "--resolution", "lowest-direct", "--requirements", "pyproject.toml", "--extra", "docker"
    run(UV, "pip", "install", "--python", environment, *lowest)
    run(UV, "pip", "install", "--python", environment, "--no-deps", wheel(tmp_path / "dist"))

    def gradledger(*arguments):
        return json.loads(run(environment / "bin" / "gradledger", *arguments, "--json", cwd=tmp_path))

    table = pl.DataFrame({"x": [row % 7 + 20 * (row % 2) + 0.5 for row in range(60)], "z": [1, 2, 3] * 20})
    table = table.with_columns(y=pl.Series(["low", "high"] * 30))
    table.write_csv(tmp_path / "table.csv")
    table.write_excel(tmp_path / "table.xlsx")
    table.write_parquet(tmp_path / "table.parquet")
    for kind in "csv", "xlsx", "parquet":
        clusters = gradledger("cluster", f"table.{kind}", "--k", "2", "--plot", f"{kind}.png")
        assert clusters["sizes"] == [30, 30]
        assert (tmp_path / f"{kind}.png").is_file()
    find_leak = "import gradledger; print(gradledger.leak('table.csv', target='y'))"
    assert "'x'" in run(environment / "bin" / "python", "-c", find_leak, cwd=tmp_path)
    outcome = gradledger("demo", "--rounds", "2", "--dir", "network")
    assert (outcome["audit_ok"], outcome["rounds"]) == (True, 2)
    assert gradledger("audit", outcome["export"], "--html", "report.html")["ok"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_lower_bounds_of_the_training_extras_run_their_callbacks(environment, tmp_path):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    lowest = [bound.replace(">=", "==") for bound in extras["huggingface"] + extras["lightning"]]
    run(UV, "venv", "--python", sys.executable, environment)
    for packages in ["--requirements", "requirements.txt", wheel(tmp_path / "dist")], lowest:
        run(UV, "pip", "install", "--python", environment, *packages)
    passed = run(environment / "bin" / "pytest", "tests/scenarios/test_own_loop.py", "-k", "a_callback")
    assert " passed" in passed and "skipped" not in passed
