"""How many planted leaks `leak` is sure of, and how often it blames an honest column.

python -m benchmarks.planted_leaks [FILE:TARGET ...] takes tables with no leak, by default the reference ones.
"""

import argparse
import json
from collections import Counter
from dataclasses import dataclass

import numpy as np

from benchmarks.harness import SHARED
from gradledger_analytics.leakage.data import as_target
from gradledger_analytics.leakage.search import find_leaks
from gradledger_analytics.tables import load_table


@dataclass
class Ingredients:
    """`y` is the class's code, or the number in units of its deviation."""

    y: np.ndarray
    is_class: bool
    random: np.random.Generator

    def noise(self, deviation=1.0):
        return self.random.normal(0, deviation, len(self.y))

    def positive(self):
        return self.random.uniform(1, 10, len(self.y))

    def some(self, share):
        return self.random.random(len(self.y)) < share

    @property
    def high(self):
        """One class, or the upper half."""
        if not self.is_class:
            return self.y > np.median(self.y)
        sizes = np.bincount(self.y.astype(int))
        return self.y == np.argsort(-sizes, kind="stable")[1]

    def swapped(self, share):
        if not self.is_class:
            return np.where(self.some(share), self.random.permutation(self.y), self.y)
        classes = int(self.y.max()) + 1
        return (self.y + self.some(share) * self.random.integers(1, classes, len(self.y))) % classes


def _solved(last, *others):
    """Random columns, and one more that completes a formula for the target."""

    def plant(made):
        drawn = [draw(made) for draw in others]
        return [*drawn, last(made, *drawn)]

    return plant


def _wide(made):
    return made.noise(10 * made.y.std())


PLANTS = {
    "copy, noise 0.1": lambda m: [m.y + m.noise(0.1)],
    "copy, noise 0.25": lambda m: [m.y + m.noise(0.25)],
    "copy, 2% swapped": lambda m: [m.swapped(0.02)],
    "copy, 10% swapped": lambda m: [m.swapped(0.1)] if m.is_class else None,
    "exponential": lambda m: [np.exp(m.y / m.y.std() / 2) * (1 + m.noise(0.01))],
    "status in words": lambda m: [np.char.add("state ", m.swapped(0.01).astype(str))] if m.is_class else None,
    "filled for one class or half": lambda m: [np.where(m.high, m.positive(), np.nan)],
    "filled for half of those": lambda m: [np.where(m.high & m.some(0.5), m.positive(), np.nan)],
    "zero for the others": lambda m: [m.high * m.positive()],
    "difference": _solved(lambda m, a: a + m.y, _wide),
    "difference, noise 0.1": _solved(lambda m, a: a + m.y + m.noise(0.1), _wide),
    "ratio": _solved(lambda m, a: a * (m.y - m.y.min() + 1), Ingredients.positive),
    "product": _solved(lambda m, a: (m.y - m.y.min() + 1) / a, Ingredients.positive),
    "exclusive or": _solved(lambda m, a: a ^ (m.y > 0) if m.y.max() == 1 else None, lambda m: m.some(0.5)),
    "sum of three": _solved(lambda m, a, b: m.y - a - b, _wide, _wide),
    "weighted sum of three": _solved(lambda m, a, b: (m.y - 2 * a + 0.5 * b) / 3, _wide, _wide),
    "product plus a third": _solved(lambda m, a, b: m.y - a * b, _wide, Ingredients.positive),
    "square plus another": _solved(lambda m, a: m.y - a * a, lambda m: m.noise(2)),
    "sine times another": _solved(
        lambda m, a: (m.y - m.y.min() + 1) / np.sin(a), lambda m: m.random.uniform(0.2, 2.9, len(m.y))
    ),
    "copy, noise 0.5": lambda m: [m.y + m.noise(0.5)],
}


def plant(frame, target, kind, seed):
    """The table with a leak in new columns, and their names; None if the kind does not suit the target."""
    frame = frame.filter(frame[target].is_not_null())
    outcome = as_target(frame[target], None)
    y = outcome.column.values
    made = Ingredients(
        y if outcome.labels else y / y.std(),
        bool(outcome.labels),
        np.random.default_rng([seed, list(PLANTS).index(kind)]),
    )
    columns = PLANTS[kind](made)
    if columns is None or columns[-1] is None:
        return None
    named = {f"extra {number}": values for number, values in enumerate(columns)}
    return frame.hstack(load_table(named).frame), set(named)


def blamed(frame, target):
    return {name for leak in find_leaks(train=frame, target=target)["leaks"] for name in leak["columns"]}


def _reference_tables():
    truth = json.loads((SHARED / "data/tables/truth.json").read_text())
    for name, facts in truth.items():
        yield name, load_table(SHARED / "data/tables" / name).frame.drop(facts["leaks"]), facts["target"]


def _named_tables(arguments):
    for argument in arguments:
        path, target = argument.rsplit(":", 1)
        yield path, load_table(path).frame, target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="FILE:TARGET")
    arguments = parser.parse_args().tables
    runs, found, alarms = Counter(), Counter(), Counter()
    for seed, (name, frame, target) in enumerate(
        _named_tables(arguments) if arguments else _reference_tables()
    ):
        before = blamed(frame, target)
        print(f"{name}: {frame.width - 1} columns, blamed with nothing planted: {sorted(before)}")
        for kind in PLANTS:
            if planted := plant(frame, target, kind, seed):
                named = blamed(planted[0], target)
                runs[kind] += 1
                found[kind] += f"extra {len(planted[1]) - 1}" in named
                alarms[kind] += bool(named - planted[1] - before)
    print("Planted leak                     runs  found  honest column blamed")
    for kind in runs:
        print(f"{kind:32}{runs[kind]:5}{found[kind]:7}{alarms[kind]:7}")
    print(f"{'all':32}{runs.total():5}{found.total():7}{alarms.total():7}")


if __name__ == "__main__":
    main()
