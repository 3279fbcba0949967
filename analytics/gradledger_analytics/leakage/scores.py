"""How much of the target one column explains, out of sample: 0 is nothing and 1 is all."""

import numpy as np

from gradledger_analytics.arrays import Floats, Integers
from gradledger_analytics.leakage.data import Column, Target

COMMON_VALUE = 0.05


def score(column: Column, target: Target) -> float:
    """R² of the target's rank, or the Brier skill over balanced classes, of a leave-one-out predictor."""
    group, sizes = column.groups
    weights, outputs = target.weights, target.outputs
    # Each row's weight and weighted outputs, and their sums over its group.
    own = np.vstack([weights, outputs * weights])
    sums = np.array([np.bincount(group, row) for row in own])
    scale = float(np.vdot(own[1:], outputs))
    if scale == 0:
        return 0.0

    def skill(evidence: Floats) -> float:
        errors = outputs - evidence[1:] / np.maximum(evidence[0], 1e-9)
        return 1 - float(np.vdot(errors * weights, errors)) / scale

    if column.is_category or len(sizes) <= 2 * len(outputs) + 2:
        best = skill(sums.take(group, axis=1) - own)
    else:
        # Rows that share a rare number are often one person, so such a number is predicted from its
        # neighbours alone. A common one, like 0, speaks for itself.
        alone = sizes >= max(COMMON_VALUE * target.size, 5)
        ordered = np.ones(len(sizes), bool)
        if column.empty.any():
            alone[-1], ordered[-1] = True, False

        def windowed(reach: int) -> float:
            evidence = np.where(alone, sums, _neighbours(sums * ordered, sizes * ordered, reach))
            return skill(evidence.take(group, axis=1) - own * alone[group])

        best = windowed(int(target.size**0.5 / 2))
        if best > 0.4:
            best = max(best, windowed(1 if target.labels else int(target.size**0.25)))
        if best > 0.2 and len(sizes) <= min(20, target.size / 20):
            best = max(best, skill(sums.take(group, axis=1) - own))
    if best > 0.3 and target.labels is None and not column.is_category and not column.empty.any():
        best = max(best, _line(column.ranks, target.column.ranks), _line(*_trimmed(column, target)))
    return max(best, 0.0)


def _neighbours(sums: Floats, sizes: Integers, reach: int) -> Floats:
    """For each group, the sums of the groups within `reach` rows on either side."""
    ends = sizes.cumsum()
    owner = np.repeat(np.arange(len(sizes)), sizes)
    low, high = owner.take(ends - sizes - reach, mode="clip"), owner.take(ends + reach - 1, mode="clip")
    running = sums.cumsum(axis=1)
    return running.take(high, axis=1) - (running - sums).take(low, axis=1) - sums


def _trimmed(column: Column, target: Target) -> tuple[Floats, Floats]:
    """Without the extremes, which would draw a line by themselves."""
    inner = np.abs(target.column.ranks - 0.5) < 0.5 - max(0.005, 3 / target.size)
    return column.values[inner], target.column.values[inner]


def _line(x: Floats, y: Floats) -> float:
    if len(x) < 3:
        return 0.0
    x, y = x - x.mean(), y - y.mean()
    spread = float(x @ x) ** 0.5 * float(y @ y) ** 0.5
    return 1 - (1 - (float(x @ y) / spread) ** 2) * (len(x) - 1) / (len(x) - 2) if spread else 0.0
