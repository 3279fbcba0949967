"""The adaptive model: each sample is judged by limits drawn from the athlete's earlier ones."""

from typing import Any

import polars as pl
from scipy.special import chdtrc

from gradledger_analytics.doping.priors import LIMIT, MODELLED, UNKNOWN_SEX, Prior, Priors
from gradledger_analytics.doping.samples import LABELS
from gradledger_analytics.doping.scores import OFF_SCORE

PRIMARY = ("HGB", "OFF")
SEQUENCE_LENGTH = 5
SEQUENCE_LEVEL = 0.001


def passports(samples: pl.DataFrame, priors: Priors) -> list[dict[str, Any]]:
    """One passport for each athlete, with the samples in date order."""
    ordered = samples.sort("athlete", "date", "day", "sample", maintain_order=True).with_row_index()
    judged = ordered
    for name in MODELLED:
        judgement = _judge(ordered, name, priors.markers[name])
        judged = judged.drop(name, strict=False).join(judgement, "index", "left", maintain_order="left")
    outside = pl.any_horizontal(pl.col(name).struct["outside"] for name in PRIMARY)
    unlikely = pl.any_horizontal(pl.col(name).struct["sequence_p"] < SEQUENCE_LEVEL for name in PRIMARY)
    atypical = pl.when(outside).then(pl.lit("value")).when(unlikely).then(pl.lit("sequence"))
    athletes = (
        judged.with_columns(atypical=atypical)
        .group_by("athlete", maintain_order=True)
        .agg(
            pl.first("sex"),
            samples=pl.struct(*LABELS[1:], "day", "atypical", *MODELLED),
            ever_atypical=pl.count("atypical") > 0,
        )
        .to_dicts()
    )
    for athlete in athletes:
        athlete["reasons"] = [reason for name in PRIMARY for reason in _reasons(name, athlete["samples"])]
        athlete["flagged"] = bool(athlete["reasons"])
    return athletes


def _judge(ordered: pl.DataFrame, name: str, priors: dict[str, Prior]) -> pl.DataFrame:
    """For each sample that has this marker: its value, its limits, and the test of the run that it ends."""
    sex, modelled = pl.col("sex").fill_null(UNKNOWN_SEX), pl.col("modelled")
    mean, between, within = (
        sex.replace_strict(
            {key: getattr(prior, part) for key, prior in priors.items()}, return_dtype=pl.Float64
        )
        for part in ("mean", "between", "within")
    )
    earlier, spread, expected = pl.col("earlier"), pl.col("spread"), pl.col("expected")
    variance = 1 / (1 / between + earlier / within)
    rows = (
        ordered.with_columns(modelled=MODELLED[name], value=OFF_SCORE if name == "OFF" else pl.col(name))
        .drop_nulls("modelled")
        .with_columns(
            earlier=pl.int_range(pl.len()).over("athlete"),
            total=modelled.cum_sum().shift(fill_value=0).over("athlete"),
        )
        .with_columns(
            expected=variance * (mean / between + pl.col("total") / within), spread=(variance + within).sqrt()
        )
        .with_columns(z=(modelled - expected) / spread)
        .with_columns(run=pl.col("z").pow(2).rolling_sum(SEQUENCE_LENGTH, min_samples=1).over("athlete"))
    )
    # For a clean athlete successive z are independent standard normals, so a run's squares are chi-square.
    tail = chdtrc((rows["earlier"] + 1).clip(upper_bound=SEQUENCE_LENGTH).to_numpy(), rows["run"].to_numpy())
    power = 2 if name == "RETP" else 1
    judgement = pl.struct(
        "value",
        "z",
        low=(expected - LIMIT * spread).clip(0 if name == "RETP" else None) ** power,
        high=(expected + LIMIT * spread) ** power,
        outside=pl.col("z").abs() > LIMIT,
        sequence_p=pl.when(earlier > 0).then(pl.Series(tail, dtype=pl.Float64)),
    )
    return rows.select("index", judgement.alias(name))


def _reasons(name: str, samples: list[dict[str, Any]]) -> list[str]:
    """What is atypical about this marker as of its latest value."""
    latest = next((sample[name] for sample in reversed(samples) if sample[name]), None)
    reasons = []
    if latest and latest["outside"]:
        limits = f"{latest['low']:.1f} to {latest['high']:.1f}"
        reasons.append(f"the latest {name}, {latest['value']:.1f}, is outside its 99% limits of {limits}")
    if latest and latest["sequence_p"] is not None and latest["sequence_p"] < SEQUENCE_LEVEL:
        reasons.append(f"the latest {name} sequence is beyond 99.9% (p = {latest['sequence_p']:.1g})")
    return reasons
