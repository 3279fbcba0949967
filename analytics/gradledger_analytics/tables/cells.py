"""Giving text columns their types. A column changes type only if every cell agrees."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import polars as pl

from gradledger_analytics.tables.dates import read_dates
from gradledger_analytics.tables.table import Doubt, Table

# Gaps among numbers and dates. Among words they stay words: NA is also Namibia.
MISSING = [
    "NA",
    "N/A",
    "n/a",
    "na",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NaT",
    "NULL",
    "null",
    "None",
    "?",
    "-",
    ".",
]

_WITH_POINT = r"^[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:[, ']\d{3})+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?$"
_WITH_COMMA = r"^[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?|,\d+)(?:[eE][-+]?\d+)?$"
_SYMBOL = r"^[$€£¥] ?| ?[$€£¥%]$"
_EXACT_INTEGERS = 2**53
_PROBE = 200


@dataclass(frozen=True)
class _EitherMark:
    """Numbers like 1.234, read with a decimal point and with a decimal comma."""

    point: pl.Series
    comma: pl.Series


def type_columns(table: Table, separator: str | None, text: Collection[str], day_first: bool | None) -> Table:
    """With no `separator` the columns came with types, and only text that spells dates gets another."""
    marks: set[str] = set()

    def read(cells: pl.Series) -> pl.Series | Doubt | _EitherMark | None:
        if cells.dtype != pl.String:
            return cells
        if cells.name in text:
            return None
        return _read(cells, marks, day_first) if separator else read_dates(cells, day_first)

    readings = [read(cells) for cells in table.frame]
    columns, doubts = [], {}
    for cells, reading in zip(table.frame, readings, strict=True):
        if isinstance(reading, _EitherMark):
            reading = _choose_mark(cells, reading, marks, separator)
        if isinstance(reading, Doubt):
            doubts[cells.name] = reading
        columns.append(reading if isinstance(reading, pl.Series) else _tidy_text(cells))
    return replace(table, frame=pl.DataFrame(columns), doubts=doubts)


def _read(
    cells: pl.Series, marks: set[str], day_first: bool | None
) -> pl.Series | Doubt | _EitherMark | None:
    """A column's values, or None for text. A decimal mark that the column proves is added to `marks`."""
    plain = cells.cast(pl.Float64, strict=False)
    if plain.null_count() > cells.null_count():
        cells = cells.replace(MISSING, None)
    probe = cells.drop_nulls().head(_PROBE)
    if plain.null_count() == cells.null_count():
        # Only 1.234 could be a thousand, so most columns need no second reading.
        has_point = cells.str.contains(".", literal=True).any()
        if not has_point or not probe.str.contains(_WITH_COMMA).all():
            marks.update("." * has_point)
            return None if not has_point and _is_code(cells, plain) else _narrow(plain, cells)
    elif 2 * probe.str.contains(r"\d").sum() < len(probe):
        lower = (cells if probe[0].lower() in ("true", "false") else probe).str.to_lowercase()
        return lower == "true" if lower.is_in(["true", "false"]).all() else None
    elif (dates := read_dates(cells, day_first)) is not None:
        return dates

    point, comma = _both_readings(cells)
    fitting = {
        mark: numbers
        for mark, numbers in zip(".,", (point, comma), strict=True)
        if numbers.count() == cells.count()
    }
    if not fitting:
        return _stray_cell(cells, min(point, comma, key=pl.Series.null_count))
    if len(fitting) == 1:
        marks.update(fitting)
    elif not point.equals(comma):
        return _EitherMark(point, comma)
    return _narrow(fitting.popitem()[1])


def _tidy_text(cells: pl.Series) -> pl.Series:
    """One spelling for text that looks the same."""
    if cells.str.len_bytes().equals(cells.str.len_chars()):
        return cells
    return cells.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True)


def _is_code(cells: pl.Series, numbers: pl.Series) -> bool:
    """Whether digits would be lost as a number: 007, or an identifier past 64 bits."""
    if not (numbers == numbers.floor()).all():
        return False
    if (numbers.abs() >= 2.0**63).any():
        return bool(cells.str.contains(r"^\d+$").all())
    return bool((cells.str.starts_with("0") & (numbers >= 1)).any())


def _narrow(numbers: pl.Series, cells: pl.Series | None = None) -> pl.Series:
    """Whole numbers are integers however they are written, so 12.0 is the same label as 12."""
    numbers = numbers.fill_nan(None)
    if not (numbers == numbers.floor()).all():
        return numbers
    if (numbers.abs() < _EXACT_INTEGERS).all():
        return numbers.cast(pl.Int64)
    integers = numbers if cells is None else cells.cast(pl.Int64, strict=False)
    return integers if integers.null_count() == numbers.null_count() else numbers


def _both_readings(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The numbers if the decimal mark is a point, and if it is a comma. Cells that do not fit are null."""
    if not cells.str.len_bytes().equals(cells.str.len_chars()):
        cells = cells.str.normalize("NFKC").str.replace_many(["−", "’"], ["-", "'"])
    # A symbol can go only if all cells share it: 5% beside 0.05 is not 5 beside 0.05.
    symbol = re.search(_SYMBOL, cells.drop_nulls()[0])
    if symbol and cells.str.contains(symbol[0].strip(), literal=True).all():
        cells = cells.str.replace(_SYMBOL, "")

    def reading(pattern: str, mark: str, grouping: str) -> pl.Series:
        digits = cells.str.replace_many([mark, grouping, " ", "'"], [".", "", "", ""])
        return digits.cast(pl.Float64, strict=False).set(~cells.str.contains(pattern).fill_null(True), None)

    return reading(_WITH_POINT, ".", ","), reading(_WITH_COMMA, ",", ".")


def _stray_cell(cells: pl.Series, numbers: pl.Series) -> Doubt | None:
    """The first cell that keeps a column of mostly numbers from being one."""
    strays = (numbers.is_null() & cells.is_not_null()).arg_true()
    if len(strays) > min(numbers.count(), max(2, cells.count() / 10)):
        return None
    return Doubt(strays[0], "is not a number", _narrow(numbers))


def _choose_mark(
    cells: pl.Series, either: _EitherMark, marks: set[str], separator: str | None
) -> pl.Series | Doubt:
    """Settle 1.234 or 1,234 by the file's other columns, or else by its separator."""
    point, comma = either.point, either.comma
    index = (point != comma).arg_true()[0]
    written = "." if "." in cells[index] else ","
    # Between commas, a quoted "1,5" may as well be a list, so it proves too little to turn 1.234 into 1234.
    if len(marks) == 1 and (marks, written, separator) != ({","}, ".", ","):
        return _narrow(point if "." in marks else comma)
    if len(marks) != 1 and written == ("," if separator == ";" else "."):
        return _narrow(point if written == "." else comma)
    return Doubt(
        index,
        f"could be {point[index]:.10g} or {comma[index]:.10g}; "
        "save the numbers with decimal points and no thousands separator, in a comma-separated file",
        point,
        ambiguous=True,
    )
