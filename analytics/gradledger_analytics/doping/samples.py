"""From a laboratory's table to samples in the scores' own units. Nothing is clamped or guessed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gradledger_analytics.doping.markers import MARKERS, RETC, RETP, Marker, read_header, spelling
from gradledger_analytics.errors import InputError
from gradledger_analytics.tables import Table, TableSource, load_table

Values = NDArray[np.float64]

LABELS = ("athlete", "sample", "date", "ledger_hash")
SCHEMA = pl.Schema(
    {
        **dict.fromkeys((*LABELS, "sex"), pl.String),
        **dict.fromkeys(("day", *MARKERS), pl.Float64),
    }
)

# Analysers agree with these within about 3.5%; a wrong unit or a swapped column misses by far more.
IDENTITY_TOLERANCE = 0.1
_IDENTITIES = [("MCHC", 100, "HGB", "HCT"), ("MCV", 10, "HCT", "RBC"), ("MCH", 10, "HGB", "RBC")]
# No identity protects RETP. Below this it is far likelier a fraction than a percentage.
_LOWEST_USUAL_RETP = 0.05

_PEOPLE = ("athlete", "passport", "bp", "subject", "person", "patient", "participant")
_NUMBERED = ("id", "code", "no", "number", "")
_HEADERS = {
    "athlete": [who + what for who in _PEOPLE for what in (*_NUMBERED, "name")] + ["seqn"],
    "sample": [kind + what for kind in ("sample", "specimen") for what in _NUMBERED] + ["barcode"],
    "date": [
        *("collectiondate", "dateofcollection", "collected", "sampledate", "samplingdate"),
        *("date", "datetime", "testdate", "timestamp"),
    ],
    "day": ["day"],
    "sex": ["sex", "gender"],
}
_SEXES = {
    **dict.fromkeys(("m", "male", "man", "men"), "M"),
    **dict.fromkeys(("f", "female", "w", "woman", "women"), "F"),
    **dict.fromkeys(("u", "x", "unknown", "other", "na", "n/a"), None),
}


@dataclass(frozen=True)
class Layout:
    """What a file's headers leave unsaid."""

    units: Mapping[str, str] = field(default_factory=dict)  # By marker, as in {"HGB": "g/L"}.
    athlete_column: str | None = None
    day_first: bool | None = None
    identity_check: bool = True

    def load(self, source: TableSource) -> Table:
        identifiers = [*_HEADERS["athlete"], *_HEADERS["sample"], self.athlete_column or ""]
        return load_table(source, text=identifiers, day_first=self.day_first)


def read_samples(source: TableSource, layout: Layout) -> pl.DataFrame:
    """Samples in file order, with the columns of `SCHEMA`. The labels are passed on unchecked."""
    table = layout.load(source)
    columns = {name: pl.Series(values, nan_to_null=True) for name, values in _markers(table, layout).items()}
    for name, column in _label_columns(table, layout).items():
        if name in LABELS:
            columns[name] = _as_text(table.frame[column])
    return pl.DataFrame(columns).match_to_schema(SCHEMA, missing_columns="insert")


def read_histories(
    source: TableSource, layout: Layout, *, athlete: str | None = None, sex: str | None = None
) -> pl.DataFrame:
    """Samples whose athletes, dates and sexes are checked too.

    `athlete` picks one athlete, or names the only one of a file with no such column; there the athlete is
    null if it is not given. `sex` stands wherever the file states none.
    """
    table = layout.load(source)
    found = _label_columns(table, layout)
    samples = read_samples(table, layout)
    if "athlete" in found:
        table.filled(found["athlete"])
    else:
        if athlete is None:
            _require_one_athlete(table, found)
        samples = samples.with_columns(athlete=pl.lit(athlete, pl.String))
    if "date" in found:
        if (doubt := table.doubts.get(found["date"])) and doubt.reason.startswith("could be"):
            table.refuse(doubt.index, found["date"], f"{doubt.reason}, or give --day-first or --month-first")
        samples = samples.with_columns(date=_as_text(table.dates(found["date"])))
    elif "day" in found:
        samples = samples.with_columns(day=table.numbers([found["day"]])[:, 0])
    if "sex" in found:
        samples = samples.with_columns(sex=_sexes(table, found["sex"], samples["athlete"]))
    _require_distinct(table, samples)
    if athlete is not None:
        samples = samples.filter(pl.col("athlete") == athlete)
        if samples.is_empty():
            raise InputError(f"{table.name} has no sample of athlete {athlete!r}")
    return with_sex(samples, sex)


def with_sex(samples: pl.DataFrame, sex: str | None) -> pl.DataFrame:
    """One sex for all of an athlete's samples: the latest stated, or else `sex`."""
    if sex is not None and sex.lower() not in _SEXES:
        raise InputError(f"the sex is M or F, not {sex!r}")
    stated = pl.col("sex").sort_by("date", "day", maintain_order=True).drop_nulls().last().over("athlete")
    return samples.with_columns(stated.fill_null(pl.lit(sex and _SEXES[sex.lower()], pl.String)))


def moment(sample: Mapping[str, Any]) -> str:
    """What tells a sample from its athlete's others."""
    day = "undated" if sample["day"] is None else f"day {sample['day']:g}"
    return str(sample["sample"] or sample["date"] or day)


def _label_columns(table: Table, layout: Layout) -> dict[str, str]:
    spelled = {spelling(column): column for column in table.frame.columns}
    found = {
        name: matches[0]
        for name, headers in _HEADERS.items()
        if (matches := [spelled[header] for header in headers if header in spelled])
    }
    return found | ({"athlete": table.column(layout.athlete_column)} if layout.athlete_column else {})


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Datetime:
        return values.dt.to_string("%Y-%m-%d %H:%M:%S").str.strip_suffix(" 00:00:00")
    return values.cast(pl.String)


def _require_one_athlete(table: Table, found: Mapping[str, str]) -> None:
    """A file with no athlete column is one athlete's only if no other column could tell people apart."""
    others = [
        values.name
        for values in table.frame
        if values.name not in found.values()
        and not read_header(values.name)
        and not values.dtype.is_float()
        and values.n_unique() > 1
    ]
    if others:
        raise InputError(
            f"{table.name} has no athlete column; name it, as in --athlete-column {others[0]!r}, "
            "or give --athlete ID if the samples are all one athlete's"
        )


def _sexes(table: Table, column: str, athletes: pl.Series) -> pl.Series:
    written = table.frame[column].cast(pl.String).str.to_lowercase()
    table.require(written.is_in(list(_SEXES)).fill_null(True), column, "is not a sex; write M or F")
    sexes = written.replace_strict(_SEXES, default=None, return_dtype=pl.String)
    agrees = pl.col("sex") == pl.col("sex").drop_nulls().first().over("athlete")
    agreeing = pl.DataFrame({"sex": sexes, "athlete": athletes}).select(agrees).to_series()
    table.require(agreeing.fill_null(True), column, "differs from this athlete's earlier rows")
    return sexes


def _require_distinct(table: Table, samples: pl.DataFrame) -> None:
    undated = samples["date"].has_nulls() and samples["day"].has_nulls()
    identity = pl.coalesce("sample", "date", pl.col("day").cast(pl.String))
    first = samples.select(
        (pl.col("athlete") if undated else pl.struct("athlete", identity)).is_first_distinct()
    )
    if not first.to_series().all():
        row = table.rows[(~first.to_series()).arg_true()[0]]
        raise InputError(
            f"{table.name} needs an athlete column, and a date or day column to order each athlete's samples"
            if undated
            else f"{table.name}, row {row}: an earlier row has this athlete and this date or sample id; "
            "remove the copy, or tell the two apart by a time of day or a sample id"
        )


def _markers(table: Table, layout: Layout) -> dict[str, Values]:
    columns = _marker_columns(table, layout.units)
    values = {name: _convert(table, *source) for name, source in columns.items()}
    names = {name: column for name, (_, column, _) in columns.items()}
    if (count := values.pop(RETC.name, None)) is not None and "RBC" in values:
        values[RETP.name], names[RETP.name] = np.round(100 * count / values["RBC"], 10), names[RETC.name]
    if not values:
        raise InputError(f"{table.name} has no blood marker; name its columns {', '.join(MARKERS)}")
    if layout.identity_check:
        _check_identities(table, values, names)
    return values


def _marker_columns(table: Table, declared: Mapping[str, str]) -> dict[str, tuple[Marker, str, str]]:
    """By marker: the marker, its column and its unit."""
    options = dict(_declared_unit(name, unit) for name, unit in declared.items())
    found: dict[str, tuple[Marker, str, str]] = {}
    headers = {}
    for column in table.frame.columns:
        below = table.units.get(column)
        if header := (below and read_header(f"{column} ({below})")) or read_header(column):
            headers[column] = header
    has_percentage = any(marker is RETP for marker, _ in headers.values())
    for column, (marker, written) in headers.items():
        if marker.name in found:
            first = found[marker.name][1]
            raise InputError(f"{table.name} has {marker.name} twice, as {first!r} and {column!r}; keep one")
        if not (marker is RETC and has_percentage):
            unit = _unit(marker, written, options.get(marker.name), f"{table.name}, column {column!r}")
            found[marker.name] = marker, column, unit
    return found


def _unit(marker: Marker, written: str, option: str | None, place: str) -> str:
    """The unit that a header and an option agree on. With neither, the scores' own."""
    stated = marker.find_unit(written)
    if stated and option and marker.units[stated] != marker.units[option]:
        raise InputError(f"{place}: the header says {stated} but --unit says {option}")
    if unit := stated or option:
        return unit
    if written:
        raise InputError(f"{place}: {_unknown_unit(marker, written)}")
    if marker is RETC:
        raise InputError(f"{place}: a reticulocyte count needs a unit, as in --unit RETC=10^9/L")
    return marker.unit


def _declared_unit(name: str, written: str) -> tuple[str, str]:
    header = read_header(name)
    if header is None:
        raise InputError(f"--unit: {name!r} is not a marker; the markers are {', '.join(MARKERS)} and RETC")
    marker = header[0]
    if (unit := marker.find_unit(written)) is None:
        raise InputError(f"--unit: {_unknown_unit(marker, written)}")
    return marker.name, unit


def _unknown_unit(marker: Marker, written: str) -> str:
    return f"{written!r} is not a unit of {marker.name}, which comes in {', '.join(marker.units)}"


def _convert(table: Table, marker: Marker, column: str, unit: str) -> Values:
    written = table.numbers([column], allow_empty=True)[:, 0]
    # Rounding makes 0.432 L/L exactly 43.2%.
    values: Values = np.round(written * marker.units[unit], 10)
    for index in np.flatnonzero((values < marker.low) | (values > marker.high))[:1]:
        fitting = [
            other
            for other, size in marker.units.items()
            if marker.low <= written[index] * size <= marker.high
        ]
        advice = (
            f"if it is in {fitting[0]}, say so in the header or with --unit {marker.name}={fitting[0]}"
            if fitting
            else "correct or empty it"
        )
        table.refuse(int(index), column, f"is impossible for {marker.name} in {unit}; {advice}")
    return values


def _check_identities(table: Table, values: Mapping[str, Values], columns: Mapping[str, str]) -> None:
    advice = "check the units and the values, or give --no-identity-check"
    for name, factor, above, below in _IDENTITIES:
        if above not in values or below not in values:
            continue
        implied, marker = factor * values[above] / values[below], MARKERS[name]
        stated = values.get(name, np.full_like(implied, np.nan))
        impossible = np.isnan(stated) & ((implied < marker.low) | (implied > marker.high))
        for index in np.flatnonzero(impossible | (np.abs(implied / stated - 1) > IDENTITY_TOLERANCE))[:1]:
            result = f"{factor} × {above} / {below} = {implied[index]:.1f}"
            if impossible[index]:
                table.refuse(int(index), columns[above], f"gives an impossible {name} of {result}; {advice}")
            table.refuse(int(index), columns[name], f"breaks the identity {name} = {result}; {advice}")
    if RETP.name in values:
        for index in np.flatnonzero(values[RETP.name] < _LOWEST_USUAL_RETP)[:1]:
            problem = (
                "looks like a fraction, not a percentage; give --unit RETP=fraction or --no-identity-check"
            )
            table.refuse(int(index), columns[RETP.name], problem)
