"""What every benchmark shares: measuring a command, a rival's environment, and the report."""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"  # Reference data, kept beside the checkout because its licences differ.
ENVIRONMENTS = ROOT / ".tools" / "rivals"
NO_TELEMETRY = {
    "DISABLE_DEEPCHECKS_ANONYMOUS_TELEMETRY": "1",
    "DISABLE_LATEST_VERSION_CHECK": "1",
    "DO_NOT_TRACK": "1",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_TELEMETRY_ENABLED": "0",
    "NO_UPDATE_NOTIFIER": "1",
}

# Linux starts a child's peak memory at its parent's, so a bare interpreter stands between us and the command.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as report:
    print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=report)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Sample:
    """One measurement, in its comparison's unit."""

    value: float
    cpu_seconds: float | None = None
    peak_bytes: int | None = None
    output: str = ""

    def reported(self) -> dict[str, Any]:
        """The JSON object on the last line that the command printed."""
        return json.loads(self.output.splitlines()[-1])


@dataclass(frozen=True)
class Comparison:
    """Ours against theirs. `target` is the least advantage that passes: 1 / 3 allows thrice their time."""

    work: str
    against: str
    ours: Sequence[Sample]
    theirs: Sequence[Sample]
    target: float | None
    unit: str = "s"
    higher_is_better: bool = False
    holds: bool = True  # The target's other conditions, such as an equal error. `note` gives their figures.
    note: str = ""

    def _advantage(self, ours: float, theirs: float) -> float:
        return ours / theirs if self.higher_is_better else theirs / ours

    def summary(self) -> dict[str, Any]:
        ours, theirs = _summarise(self.ours), _summarise(self.theirs)
        ratio = self._advantage(ours["median"], theirs["median"])
        extremes = (self._advantage(ours["min"], theirs["max"]), self._advantage(ours["max"], theirs["min"]))
        return {
            "work": self.work,
            "against": self.against,
            "unit": self.unit,
            "ours": ours,
            "theirs": theirs,
            "ratio": ratio,
            "spread": sorted(extremes),
            "target": self.target,
            "met": None if self.target is None else bool(self.holds and ratio >= self.target),
            "note": self.note,
        }


def _summarise(samples: Sequence[Sample]) -> dict[str, Any]:
    values = [sample.value for sample in samples]
    cpu = [sample.cpu_seconds for sample in samples if sample.cpu_seconds is not None]
    return {
        "runs": len(values),
        "median": median(values),
        "min": min(values),
        "max": max(values),
        "cpu_seconds": median(cpu) if cpu else None,
        "peak_bytes": max((sample.peak_bytes for sample in samples if sample.peak_bytes), default=None),
    }


def run(*command: object, env: Mapping[str, str] | None = None, cwd: Path = ROOT) -> Sample:
    """Run a command with telemetry off: its wall seconds, with the CPU of all the processes that it
    waited for and the peak memory of the largest."""
    with tempfile.NamedTemporaryFile("r") as report:
        done = subprocess.run(
            [sys.executable, "-ISc", _LAUNCHER, report.name, *map(str, command)],
            capture_output=True,
            text=True,
            cwd=cwd,
            env={**os.environ, **NO_TELEMETRY, **(env or {})},
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr[-4000:]}")
        seconds, cpu, peak = map(float, report.read().split())
    return Sample(seconds, cpu, int(peak) * (1 if sys.platform == "darwin" else 1024), done.stdout)


def run_timed(*command: object, env: Mapping[str, str] | None = None) -> list[Sample]:
    """Run a program that times its own work, imports left out: it prints a line of JSON for each
    repeat, with `seconds` and `cpu_seconds`."""
    whole = run(*command, env=env)
    lines = [replace(whole, output=line) for line in whole.output.splitlines() if line.startswith("{")]
    return [
        replace(line, value=line.reported()["seconds"], cpu_seconds=line.reported()["cpu_seconds"])
        for line in lines
    ]


def back_to_back(
    ours: Callable[[], Sample], theirs: Callable[[], Sample], repeats: int
) -> tuple[list[Sample], list[Sample]]:
    """Take turns, so that a change in the machine's load falls on both."""
    pairs = [(ours(), theirs()) for _ in range(repeats)]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def rival_python(name: str, *requirements: str) -> Path:
    """The interpreter of an environment that holds these pinned packages. It is built once."""
    digest = hashlib.sha256(" ".join([sys.version, *requirements]).encode()).hexdigest()[:8]
    folder = ENVIRONMENTS / f"{name}-{digest}"
    python, ready = folder / "bin" / "python", folder / ".installed"
    if not ready.exists():
        print(f"installing {name} in {folder}", file=sys.stderr)
        uv = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}") or "uv"
        run(uv, "venv", "--clear", "--python", sys.executable, folder)
        run(uv, "pip", "install", "--compile-bytecode", "--python", python, *requirements)
        ready.touch()
    return python


def _describe(summary: Mapping[str, Any]) -> str:
    def side(figures: Mapping[str, Any]) -> str:
        parts = [f"{figures['median']:.4g} {summary['unit']} ({figures['min']:.4g} to {figures['max']:.4g})"]
        if figures["cpu_seconds"] is not None:
            parts.append(f"CPU {figures['cpu_seconds']:.3g} s")
        if figures["peak_bytes"]:
            parts.append(f"peak {figures['peak_bytes'] / 1e6:,.0f} MB")
        return ", ".join(parts)

    low, high = summary["spread"]
    verdict = f"{summary['ratio']:.3g}x ({low:.3g} to {high:.3g})"
    if summary["target"] is not None:
        verdict += f", target {summary['target']:.3g}x: {'met' if summary['met'] else 'MISSED'}"
    lines = [f"{summary['work']}, against {summary['against']}: {verdict}"]
    lines += [f"    ours    {side(summary['ours'])}", f"    theirs  {side(summary['theirs'])}"]
    return "\n".join(lines + [f"    {summary['note']}"] * bool(summary["note"]))


def argument_parser(description: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--quick", action="store_true", help="smaller inputs and fewer repeats")
    return parser


def report(comparisons: Iterable[Comparison], as_json: bool) -> None:
    """Print each comparison as it ends. A ratio above 1 is in our favour."""
    summaries = []
    for comparison in comparisons:
        summaries.append(comparison.summary())
        print(_describe(summaries[-1]), file=sys.stderr if as_json else sys.stdout, flush=True)
    if as_json:
        print(json.dumps({"cores": os.cpu_count(), "load": os.getloadavg()[0], "comparisons": summaries}))


def main(comparisons: Callable[[bool], Iterator[Comparison]]) -> None:
    """A topic's command line."""
    arguments = argument_parser().parse_args()
    report(comparisons(arguments.quick), arguments.json)
