"""How much of the target one column explains, out of sample: 0 is nothing and 1 is all."""

import numpy as np

from gradledger_analytics.arrays import Floats, Integers, standardised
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
    if best > 0.05 and target.labels is None and not column.is_category and not column.empty.any():
        best = max(best, _cubic(column.values, target.column.values))
        if best > 0.5:
            best = max(best, _cubic(column.ranks, target.column.ranks))
    return max(best, 0.0)


def _neighbours(sums: Floats, sizes: Integers, reach: int) -> Floats:
    """For each group, the sums of the groups within `reach` rows on either side."""
    ends = sizes.cumsum()
    owner = np.repeat(np.arange(len(sizes)), sizes)
    low, high = owner.take(ends - sizes - reach, mode="clip"), owner.take(ends + reach - 1, mode="clip")
    running = sums.cumsum(axis=1)
    around: Floats = running.take(high, axis=1) - (running - sums).take(low, axis=1) - sums
    return around


def _cubic(x: Floats, y: Floats) -> float:
    """The leave-one-out R² of a cubic. Where tails are heavy, noise swamps the ranks but not the values."""
    z = standardised(x[:, None])[:, 0]
    terms = np.array([np.ones(len(z)), z, z * z, z * z * z])
    mapped = np.linalg.pinv(terms @ terms.T, hermitian=True) @ terms
    errors = (y - (mapped @ y) @ terms) / np.maximum(1 - (mapped * terms).sum(axis=0), 1e-6)
    # A few extreme rows would make any curve look good, so they earn no credit and cost nothing.
    squares, trimmed = (y - y.mean()) ** 2, max(3, len(y) // 200)
    usual = np.argpartition(squares, -trimmed)[:-trimmed]
    spread = y[usual].var()
    return float(1 - np.mean(errors[usual] ** 2) / spread) if spread > 0 else 0.0
