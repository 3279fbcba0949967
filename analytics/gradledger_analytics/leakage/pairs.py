"""Pairs of columns in which one is a function of the other, whatever the target."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from gradledger_analytics.errors import InputError
from gradledger_analytics.leakage.data import Column, Target
from gradledger_analytics.leakage.mixture import fit_mixture
from gradledger_analytics.leakage.scores import score

MAX_COLUMNS = 200
ROWS = 2_000
COUPLED = 0.75
UNIT = 0.3  # Of Fisher's z, which spreads out the scores near 1.


def coupled_pairs(columns: Sequence[Column]) -> list[dict[str, Any]]:
    numbers = [column.take(slice(ROWS)) for column in columns if not column.is_category]
    if not 2 <= len(numbers) <= MAX_COLUMNS:
        raise InputError(
            f"pairs need 2 to {MAX_COLUMNS} columns of numbers, and the table has {len(numbers)}"
        )
    targets = {column.name: Target(column, None) for column in numbers}

    def either_way(a: Column, b: Column) -> float:
        both = ~(a.empty | b.empty)
        if both.all():
            return max(score(a, targets[b.name]), score(b, targets[a.name]))
        a, b = a.take(both), b.take(both)
        return max(score(a, Target(b, None)), score(b, Target(a, None))) if both.sum() >= 20 else 0.0

    pairs = list(combinations(numbers, 2))
    scores = np.array([either_way(*pair) for pair in pairs])
    points = np.arctanh(np.sqrt(np.minimum(scores, 0.95))) / UNIT
    chances = fit_mixture(np.r_[points, np.zeros(10)]).in_high(points)
    return [
        {
            "columns": [column.name for column in pairs[at]],
            "score": round(scores[at], 4),
            "probability": round(chances[at], 4),
        }
        for at in np.argsort(-scores, kind="stable")
        if scores[at] >= COUPLED and chances[at] > 0.5
    ]
