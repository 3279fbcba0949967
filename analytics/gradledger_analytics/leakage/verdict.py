"""When a strong column or formula is surely a leak."""

import numpy as np

from gradledger_analytics.leakage.data import Column, Target
from gradledger_analytics.leakage.origin import Origin

EXACT = 0.98
STRONG = 0.8
COPY = "; among rows with the same target it is unrelated to every other column, as a noisy copy would be"


def worth_testing(strength: float, target: Target) -> bool:
    """Whether a score is high enough, on enough rows, for its origin to settle the matter."""
    floor = 0.45 if target.labels else 0.7
    is_high = strength >= (STRONG if target.labels else 0.9)
    return target.effective_size >= (25 if is_high else 120) and strength >= floor


def is_copy(column: Column, strength: float, origin: Origin, target: Target) -> bool:
    """The weaker the score, the more the rest of the table must bear out that the column is a copy."""
    if not origin.detached:
        return False
    if target.labels is None:
        return origin.witnessed and (origin.odd or strength >= 0.9)
    if strength < STRONG:
        return origin.witnessed and origin.odd and _errs_evenly(column, target)
    # A cause crowds at the boundary between classes: even a uniform one, cut in k, keeps 1 / k² inside them.
    clumped = column.is_category or spread_within(column, target) < 0.9 / target.column.distinct**2
    return origin.witnessed or clumped or column.distinct <= target.column.distinct + 1


def spread_within(column: Column, target: Target) -> float:
    """The share of a column's variance that lies inside the classes."""
    known = ~column.empty
    group, weights = target.column.groups[0][known], target.weights[known]
    values = column.values[known] - np.average(column.values[known], weights=weights)
    means = np.bincount(group, values * weights) / np.maximum(np.bincount(group, weights), 1e-9)
    return float(weights @ (values - means[group]) ** 2 / (weights @ values**2 + 1e-300))


def _errs_evenly(column: Column, target: Target) -> bool:
    """Noise that was added to a label, or swapped it, treats all classes alike. Nature seldom does."""
    classes, sizes = target.column.groups
    common = np.flatnonzero(sizes >= 20)
    if not len(common):
        return False
    if column.is_category or column.distinct <= len(sizes) + 1:
        rates = np.zeros((len(sizes), column.distinct))
        np.add.at(rates, (classes, column.groups[0]), 1 / sizes[classes])
        return bool(rates[common].max(axis=1).min() >= 0.7)
    spreads = [np.std(column.values[(classes == code) & ~column.empty].tolist() or [0]) for code in common]
    return bool(max(spreads) < (1.1 + 3 / sizes[common].min() ** 0.5) * min(spreads))
