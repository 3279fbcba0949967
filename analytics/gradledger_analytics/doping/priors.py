"""What a passport expects of an athlete before their first sample."""

from typing import Literal, Self

import polars as pl
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

from gradledger_analytics.doping.scores import OFF_SCORE
from gradledger_analytics.errors import InputError

# Each marker on the scale where it is close to normal.
MODELLED = {"HGB": pl.col("HGB"), "OFF": OFF_SCORE, "RETP": pl.col("RETP").sqrt()}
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
    """Moment estimates from a population presumed clean. What it is too small to show keeps its default."""
    markers = {}
    for name, modelled in MODELLED.items():
        value = pl.col("value")
        athletes = (
            samples.select("athlete", "sex", value=modelled)
            .drop_nulls("value")
            .group_by("athlete", maintain_order=True)
            .agg(pl.first("sex"), count=pl.len(), mean=value.mean(), squares=value.var(ddof=0) * pl.len())
        )
        repeats = int(athletes["count"].sum()) - len(athletes)
        within = float(athletes["squares"].sum()) / repeats if repeats >= MIN_REPEATS else None
        markers[name] = {
            sex: _fit(athletes if sex == UNKNOWN_SEX else athletes.filter(sex=sex), within, default)
            for sex, default in DEFAULT_PRIORS.markers[name].items()
        }
    if not any(prior.fitted_on for by_sex in markers.values() for prior in by_sex.values()):
        raise InputError(f"fitting priors needs HGB or RETP from at least {MIN_ATHLETES} athletes")
    origin = f"fitted to {len(samples):,} samples of {samples['athlete'].n_unique():,} athletes"
    return Priors(origin=origin, markers=markers)


def _fit(athletes: pl.DataFrame, within: float | None, default: Prior) -> Prior:
    if len(athletes) < MIN_ATHLETES:
        return default
    within = within or default.within
    means = athletes["mean"].to_numpy()
    between = means.var(ddof=1) - within * (1 / athletes["count"].to_numpy()).mean()
    # A variance estimated at zero would stop a passport from ever adapting.
    return Prior(mean=means.mean(), between=max(between, within / 10), within=within, fitted_on=len(athletes))
