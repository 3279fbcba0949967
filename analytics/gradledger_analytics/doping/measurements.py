"""A table's marker columns in the scores' own units. Nothing is clamped or guessed."""

import re
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import polars as pl

from gradledger_analytics.arrays import Floats
from gradledger_analytics.doping.markers import MARKERS, RETC, RETP, Marker, read_header, spelling
from gradledger_analytics.errors import InputError
from gradledger_analytics.tables import Table

# Analysers agree with these within about 3.5%; a wrong unit or a swapped column misses by far more.
IDENTITY_TOLERANCE = 0.1
_IDENTITIES = [("MCHC", 100, "HGB", "HCT"), ("MCV", 10, "HCT", "RBC"), ("MCH", 10, "HGB", "RBC")]
# No identity protects RETP. Below this it is far likelier a fraction than a percentage.
_LOWEST_USUAL_RETP = 0.05


def read_markers(table: Table, units: Mapping[str, str], *, identity_check: bool) -> dict[str, Floats]:
    """The markers that the table has, with NaN for an empty cell. `units` are those that its headers lack."""
    columns = _marker_columns(table, units)
    values = {name: _convert(table, *source) for name, source in columns.items()}
    names = {name: column for name, (_, column, _) in columns.items()}
    if (count := values.pop(RETC.name, None)) is not None and "RBC" in values:
        values[RETP.name], names[RETP.name] = np.round(100 * count / values["RBC"], 10), names[RETC.name]
    if not values:
        raise InputError(f"{table.name} has no blood marker; name its columns {', '.join(MARKERS)}")
    if identity_check:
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
            written = written or _unit_beside(table, column, marker)
            unit = _unit(marker, written, options.get(marker.name), f"{table.name}, column {column!r}")
            found[marker.name] = marker, column, unit
    return found


def _unit_beside(table: Table, column: str, marker: Marker) -> str:
    """What a column such as "HGB unit" says, or a plain "Unit" right after the marker's."""
    for before, name in pairwise(["", *table.frame.columns]):
        named = re.fullmatch(r"(.*?)(?:units?|uom|einheit)\d*", spelling(name))
        if named and (named[1] == spelling(column) if named[1] else before == column):
            cells = table.frame[name].cast(pl.String)
            units = cells.drop_nulls().unique(maintain_order=True)
            alike = [unit for unit in units if marker.find_unit(unit) == marker.find_unit(units[0])]
            problem = "differs from the unit above it; convert the column to one unit"
            table.require(cells.is_null() | cells.is_in(alike), name, problem)
            return str(units[0]) if len(units) else ""
    return ""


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


def _convert(table: Table, marker: Marker, column: str, unit: str) -> Floats:
    written = table.numbers([column], allow_empty=True)[:, 0]
    # Rounding makes 0.432 L/L exactly 43.2%.
    values: Floats = np.round(written * marker.units[unit], 10)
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


def _check_identities(table: Table, values: Mapping[str, Floats], columns: Mapping[str, str]) -> None:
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
