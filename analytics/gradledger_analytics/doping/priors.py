"""What a passport expects of an athlete before their first sample."""

from statistics import NormalDist
from typing import Literal, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

from gradledger_analytics.arrays import Floats
from gradledger_analytics.doping.scores import OFF_SCORE
from gradledger_analytics.errors import InputError

# Each marker on the scale where it is close to normal.
MODELLED = {"HGB": pl.col("HGB"), "OFF": OFF_SCORE, "RETP": pl.col("RETP").sqrt()}
LIMIT = NormalDist().inv_cdf(0.995)
UNKNOWN_SEX = "unknown"
SEXES = ("M", "F", UNKNOWN_SEX)
MIN_ATHLETES = 30
MIN_REPEATS = 30


class Prior(BaseModel):
    """Personal means are N(mean, between), and an athlete's samples vary about theirs by `within`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    mean: float
    between: PositiveFloat
    within: PositiveFloat
    fitted_on: int = 0  # Athletes; 0 for a default.


class Priors(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: Literal[1] = 1
    origin: str
    markers: dict[str, dict[str, Prior]]  # By marker, then by sex.

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if set(self.markers) != set(MODELLED) or any(set(by) != set(SEXES) for by in self.markers.values()):
            raise ValueError(
                f"there must be a prior for each of {', '.join(MODELLED)} and {', '.join(SEXES)}"
            )
        return self


def _by_sex(men: tuple[float, float], women: tuple[float, float], within: float) -> dict[str, Prior]:
    """From each sex's mean and between-athlete variance. An unknown sex is an even mixture of the two."""
    mixed = (men[0] + women[0]) / 2, (men[1] + women[1]) / 2 + ((men[0] - women[0]) / 2) ** 2
    return {
        sex: Prior(mean=mean, between=between, within=within)
        for sex, (mean, between) in zip(SEXES, (men, women, mixed), strict=True)
    }


DEFAULT_PRIORS = Priors(
    origin="gradledger's defaults, approximated from published figures; they are not WADA's",
    markers={
        "HGB": _by_sex((14.8, 0.586), (13.56, 0.571), within=0.2822),
        "OFF": _by_sex((93, 127.7), (80.6, 126.2), within=71.74),
        "RETP": _by_sex((0.917, 0.0192), (0.917, 0.0192), within=0.0121),
    },
)


def fit_priors(samples: pl.DataFrame) -> Priors:
    """Estimates from a population presumed clean. What it is too small to show keeps its default."""
    value, count = pl.col("value"), pl.len().over("athlete")
    markers = {}
    for name, modelled in MODELLED.items():
        measured = samples.select("athlete", "sex", value=modelled).drop_nulls("value")
        scatter = measured.filter(count > 1).select(
            "athlete", value=(value - value.mean().over("athlete")) * (count / (count - 1)).sqrt()
        )
        repeats = len(scatter) - scatter["athlete"].n_unique()
        within = _covering_variance(scatter["value"].to_numpy(), repeats) if repeats >= MIN_REPEATS else None
        markers[name] = {
            sex: _fit(measured if sex == UNKNOWN_SEX else measured.filter(sex=sex), within, default)
            for sex, default in DEFAULT_PRIORS.markers[name].items()
        }
    if not any(prior.fitted_on for by_sex in markers.values() for prior in by_sex.values()):
        raise InputError(f"fitting priors needs HGB or RETP from at least {MIN_ATHLETES} athletes")
    origin = f"fitted to {len(samples):,} samples of {samples['athlete'].n_unique():,} athletes"
    return Priors(origin=origin, markers=markers)


def _fit(measured: pl.DataFrame, within: float | None, default: Prior) -> Prior:
    athletes = measured["athlete"].n_unique()
    if athletes < MIN_ATHLETES:
        return default
    within = within or default.within
    # Each athlete counts once, however often they were tested.
    weights = measured.select(1 / pl.len().over("athlete")).to_numpy()[:, 0]
    values = measured["value"].to_numpy()
    mean = np.average(values, weights=weights)
    between = _covering_variance(values - mean, athletes, weights) - within
    # A variance estimated at zero would stop a passport from ever adapting.
    return Prior(mean=mean, between=max(between, within / 10), within=within, fitted_on=athletes)


def _covering_variance(deviations: Floats, independent: int, weights: Floats | None = None) -> float:
    """The variance, raised until 99% limits would hold 99% of new deviations: blood has heavy tails.

    It is at most doubled, so that a few doped athletes in the population cannot set the limits.
    """
    variance = np.average(deviations**2, weights=weights)
    # A new value falls into any of the n + 1 gaps among n others.
    level = min(0.99 * (independent + 1) / independent, 1)
    covering = np.quantile(deviations**2, level, weights=weights, method="inverted_cdf") / LIMIT**2
    return float(np.clip(covering, variance, 2 * variance))
