"""How well `leak --pairs` tells coupled pairs of sensor features from pairs that were left as measured."""

import numpy as np
import polars as pl

from benchmarks.cluster import sensor_windows
from gradledger_analytics.leakage.search import find_leaks

RULES = [
    lambda a: 2 * a + 3,
    lambda a: 1 / (1 + np.abs(a)),
    lambda a: a**2 - a,
    lambda a: a**3 - 2 * a,
    lambda a: np.sin(2 * a),
    lambda a: np.cos(3 * a),
]


def balanced_accuracy(features: np.ndarray, rounds: int) -> float:
    """Each round pairs 10 features at random, and couples about half the pairs, with 5% to 30% noise."""
    random = np.random.default_rng(0)
    right = {True: [], False: []}
    for _ in range(rounds):
        x = random.permutation(features)[:1000, random.permutation(features.shape[1])[:10]]
        coupled = random.random(5) < 0.5
        for pair in np.flatnonzero(coupled):
            exact = RULES[random.integers(len(RULES))](x[:, 2 * pair])
            x[:, 2 * pair + 1] = exact + random.normal(0, random.uniform(0.05, 0.3) * exact.std(), len(x))
        table = pl.DataFrame(x, [f"f{at}" for at in range(10)], orient="row")
        found = [pair["columns"] for pair in find_leaks(train=table, pairs=True)["pairs"]]
        for pair, truth in enumerate(coupled):
            right[truth].append(([f"f{2 * pair}", f"f{2 * pair + 1}"] in found) == truth)
    return float(np.mean(right[True]) + np.mean(right[False])) / 2


if __name__ == "__main__":
    windows = sensor_windows("shoulder_watch.csv.gz")
    print(f"balanced accuracy on 500 pairs: {balanced_accuracy(windows, 100):.3f}")
