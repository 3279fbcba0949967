"""Giving text columns their types. A column changes type only if every cell agrees."""

import re
from collections.abc import Collection
from dataclasses import replace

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


def type_columns(table: Table, separator: str, text: Collection[str], day_first: bool | None) -> Table:
    typed: dict[str, pl.Series | Doubt] = {}
    either_mark: dict[str, tuple[pl.Series, pl.Series]] = {}
    marks: set[str] = set()  # The decimal marks that some column proves.

    for cells in table.frame:
        if cells.name in text:
            continue
        plain = cells.cast(pl.Float64, strict=False)
        if plain.null_count() > cells.null_count():
            cells = cells.replace(MISSING, None)
        probe = cells.drop_nulls().head(_PROBE)
        if plain.null_count() == cells.null_count():
            # Only 1.234 could be a thousand, so most columns need no second reading.
            if not probe.str.contains(_WITH_COMMA).all():
                marks.add(".")
            if not probe.str.contains(_WITH_COMMA).all() or not cells.str.contains(".", literal=True).any():
                if not _is_code(cells, plain):
                    typed[cells.name] = _narrow(plain, cells)
                continue
        elif 2 * probe.str.contains(r"\d").sum() < len(probe):
            if probe.str.to_lowercase().is_in(["true", "false"]).all():
                lower = cells.str.to_lowercase()
                if lower.is_in(["true", "false"]).all():
                    typed[cells.name] = lower == "true"
            continue
        elif (dates := read_dates(cells, day_first)) is not None:
            typed[cells.name] = dates
            continue
        point, comma = _both_readings(cells)
        fits_point, fits_comma = (reading.null_count() == cells.null_count() for reading in (point, comma))
        if fits_point and fits_comma and not point.equals(comma):
            either_mark[cells.name] = point, comma
        elif fits_point or fits_comma:
            typed[cells.name] = _narrow(point if fits_point else comma)
            marks.update([] if fits_point and fits_comma else "." if fits_point else ",")
        elif doubt := _stray_cell(cells, min(point, comma, key=pl.Series.null_count)):
            typed[cells.name] = doubt

    for name, (point, comma) in either_mark.items():
        typed[name] = _choose_mark(table.frame[name], point, comma, marks, separator)
    columns = [
        values if isinstance(values := typed.get(cells.name), pl.Series) else tidy_text(cells)
        for cells in table.frame
    ]
    doubts = {name: doubt for name, doubt in typed.items() if isinstance(doubt, Doubt)}
    return replace(table, frame=pl.DataFrame(columns), doubts=doubts)


def tidy_text(cells: pl.Series) -> pl.Series:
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
    cells: pl.Series, point: pl.Series, comma: pl.Series, marks: set[str], separator: str
) -> pl.Series | Doubt:
    """Settle 1.234 or 1,234 by the file's other columns, or else by its separator."""
    index = (point != comma).arg_true()[0]
    written = "." if "." in cells[index] else ","
    if len(marks) == 1:
        return _narrow(point if "." in marks else comma)
    if written == ("," if separator == ";" else "."):
        return _narrow(point if written == "." else comma)
    return Doubt(
        index,
        f"could be {point[index]:.10g} or {comma[index]:.10g}; "
        "save the numbers with a decimal point and no thousands separator, in a comma-separated file",
        point,
        ambiguous=True,
    )
