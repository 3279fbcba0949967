"""Telling a noisy copy of the target from a strong, honest predictor.

A copy is the target plus noise of its own, so among rows with the same target it has nothing to do with the
other columns. An honest predictor does: it shares causes with them, or makes up for them.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from gradledger_analytics.arrays import Floats, standardised
from gradledger_analytics.leakage.data import Column, Target

MAX_WITNESSES = 60
MAX_ROWS = 4_000
TWIN = 0.95
MAX_TWINS = 3  # The column itself included. More are a family of measurements, such as a spectrum.
LEVEL = 0.002  # How often each of the three tests takes a true copy for an honest column.


@dataclass(frozen=True)
class Origin:
    detached: bool  # Given the target, no other column says anything about it.
    witnessed: bool  # The others predict the target well enough that an honest column would show a tie.
    odd: bool  # Many of the others are tied to one another.


class Witnesses:
    """A table's columns, with the target's part taken out of each."""

    def __init__(self, columns: Sequence[Column], scores: dict[str, float], target: Target) -> None:
        self._columns = sorted(columns, key=lambda column: -scores[column.name])
        self._target = target.take(slice(MAX_ROWS))

    @cached_property
    def _basis(self) -> Floats:
        target = self._target
        if target.labels:
            return target.basis
        knots = np.linspace(0, 1, min(12, target.size // 20 + 2))[:-1]
        bends = np.maximum(target.column.ranks[:, None] - knots, 0)
        return np.linalg.qr(standardised(np.column_stack([bends, target.column.values])))[0]

    @cached_property
    def _features(self) -> tuple[list[str], Floats, Floats]:
        names: list[str] = []
        features = []
        for column in self._columns:
            if len(names) >= min(MAX_WITNESSES, self._target.size // 4):
                break
            group, sizes = column.groups
            common = np.argsort(-sizes, kind="stable")[: min(len(sizes) - 1, 3) * column.is_category]
            for feature in [group == level for level in common if sizes[level] >= 10] or [column.ranks]:
                names.append(column.name)
                features.append(feature[:MAX_ROWS])
        matrix = standardised(np.array(features, dtype=float).T)
        return names, matrix, standardised(self._residual(matrix).round(9))

    def _residual(self, matrix: Floats) -> Floats:
        return matrix - self._basis @ (self._basis.T @ matrix)

    def any_detached(self, names: Collection[str], without: Collection[str]) -> bool:
        return any(self.origin(one, 0, without).detached for one in self._columns if one.name in names)

    def origin(self, column: Column, strength: float, without: Collection[str]) -> Origin:
        """Test `column` against every column that is not named in `without`."""
        names, matrix, residuals = self._features
        size = self._target.size
        ranks = (_by_target(column, self._target) if column.is_category else column).ranks[:MAX_ROWS]
        noise = self._residual(standardised(ranks[:, None]))[:, 0]
        # The same column in another unit is no witness.
        twins = np.abs(noise @ residuals) > TWIN * np.linalg.norm(noise) * size**0.5 + 1e-6
        kept = np.array([name not in without for name in names]) & ~(twins & (twins.sum() <= MAX_TWINS))
        if not kept.any():
            return Origin(detached=True, witnessed=False, odd=False)
        others, residuals = matrix[:, kept], residuals[:, kept]

        # What the others make of the target: the direction in which an honest column would be tied.
        outputs = standardised(self._target.outputs.T)
        fitted = others @ np.linalg.solve(others.T @ others + np.eye(kept.sum()), others.T @ outputs)
        explained = 1 - np.mean((outputs - fitted) ** 2) * size / (size - kept.sum() - 1)
        guess = self._residual(fitted @ (outputs.T @ (ranks - ranks.mean()))[:, None])
        expected_tie = min(1.0, max(explained, 0) * strength / max((1 - explained) * (1 - strength), 1e-9))

        ties = np.abs(residuals.T @ residuals) / size
        owners = np.array(names)[kept]
        ties[owners[:, None] == owners] = 0
        tied = set(owners[ties.max(axis=0) > max(0.1, 3.8 / size**0.5)])
        return Origin(
            detached=_unrelated(noise, residuals) and _unrelated(noise, guess),
            witnessed=explained > 0.02 + 10 / size
            and expected_tie * self._target.effective_size >= (25 if strength >= 0.9 else 50),
            odd=len(tied) >= max(4, len(set(owners)) / 4),
        )


def _by_target(column: Column, target: Target) -> Column:
    """Categories have no order, so order them by their mean target."""
    group = column.groups[0][:MAX_ROWS]
    means = np.bincount(group, target.column.ranks) / np.maximum(np.bincount(group), 1)
    return Column(column.name, means[group])


def _unrelated(noise: Floats, others: Floats) -> bool:
    """Score tests of each column, and of all together, that allow the noise to vary in size."""
    terms = others * noise[:, None]
    sums, covariance = terms.sum(axis=0), terms.T @ terms
    # Rare noise may never meet a rare value, which would make the variance look smaller than it is.
    even = np.mean(noise * noise) * (others * others).sum(axis=0)
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), even) + 1e-6)
    count, quantile = len(sums), NormalDist().inv_cdf
    each = np.abs(sums) / np.sqrt(covariance.diagonal())
    # Wilson and Hilferty's approximation to the quantile of chi-squared.
    limit = count * (1 - 2 / (9 * count) + quantile(1 - LEVEL) * (2 / (9 * count)) ** 0.5) ** 3
    return bool(
        each.max() < quantile(1 - LEVEL / (2 * count)) and sums @ np.linalg.solve(covariance, sums) < limit
    )
