"""The OFF-score (Gore et al. 2003) and the Abnormal Blood Profile Score (Sottas et al. 2006)."""

from collections.abc import Sized
from typing import Self

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, model_validator

from gradledger_analytics.arrays import Floats
from gradledger_analytics.doping.markers import MARKERS

OFF_SCORE = 10 * pl.col("HGB") - 60 * pl.col("RETP").sqrt()

_BLOCK_ROWS = 256


class Abps(BaseModel):
    """ABPS's fitted parameters, from the user's copy of the R package, in the order of `MARKERS`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    bounds: list[tuple[float, float]]
    grid: list[list[float]]
    clean_density: list[list[float]]
    doped_density: list[list[float]]
    bayes_scale: float
    mean: list[float]
    deviation: list[float]
    support: list[list[float]]
    weights: list[float]
    kernel_width: float
    bias: float
    svm_scale: float

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        by_marker: tuple[Sized, ...] = (self.bounds, self.grid, self.mean, self.deviation, *self.support)
        if (
            any(len(values) != len(MARKERS) for values in by_marker)
            or not np.shape(self.grid) == np.shape(self.clean_density) == np.shape(self.doped_density)
            or len(self.support) != len(self.weights)
        ):
            raise ValueError("the parameters are not those of a seven-marker ABPS")
        return self

    def clamp(self, markers: Floats) -> Floats:
        """The score is defined on values held to the range of its training set."""
        low, high = np.transpose(self.bounds)
        return np.clip(markers, low, high)

    def score(self, markers: Floats) -> Floats:
        """One score for each row; NaN where a marker is missing."""
        clamped = self.clamp(markers)
        return (6 * self._bayes(clamped) / self.bayes_scale + self._svm(clamped) / self.svm_scale) / 4.75

    def _bayes(self, markers: Floats) -> Floats:
        evidence = np.log(np.divide(self.doped_density, self.clean_density))
        total = np.zeros(len(markers))
        for grid, steps, values in zip(self.grid, evidence, markers.T, strict=True):
            total += steps[np.searchsorted(grid, values, side="left") - 1]
        return total

    def _svm(self, markers: Floats) -> Floats:
        # The weights reach millions and nearly cancel, so float32 would be wrong by whole points.
        width = np.sqrt(2) * self.kernel_width
        points = (markers - self.mean) / self.deviation / width
        support, weights = np.array(self.support) / width, np.array(self.weights)
        lengths = np.square(support).sum(axis=1)
        total = np.empty(len(points))
        for start in range(0, len(points), _BLOCK_ROWS):
            block = points[start : start + _BLOCK_ROWS]
            exponent = 2 * block @ support.T - lengths - np.square(block).sum(axis=1, keepdims=True)
            total[start : start + _BLOCK_ROWS] = (np.exp(exponent) * weights).sum(axis=1)
        return total + self.bias
