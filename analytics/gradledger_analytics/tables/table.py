"""A table that remembers where its cells came from."""

import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gradledger_analytics.errors import InputError

SPREADSHEET_EPOCH = date(1899, 12, 30)
SERIAL_DAYS = (10_000, 80_000)  # 1927 to 2119


def name_key(name: str) -> str:
    """What two spellings of one column name have in common: all but case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def names_an_id(name: str) -> bool:
    """Such as `id`, `customer_id` or `CustomerID`, but not `acid`."""
    return bool(re.search(r"(?i:(^|[\W_])id$)|[a-z]I[dD]$", name))


def find_column(columns: Sequence[str], name: str) -> str | None:
    """The column that `name` means, whatever its case and spaces."""
    if name in columns:
        return name
    key = name_key(name)
    matches = [column for column in columns if name_key(column) == key]
    if len(matches) > 1:
        raise InputError(f"{name!r} could be column {matches[0]!r} or {matches[1]!r}; spell it exactly")
    return matches[0] if matches else None


@dataclass(frozen=True)
class Doubt:
    """Why a column that looks like numbers or dates was left as text."""

    index: int
    reason: str
    reading: pl.Series  # The cells that could be read; or one of two readings, if `ambiguous`.
    ambiguous: bool = False


@dataclass(frozen=True)
class Table:
    """Typed columns, with the file's own number for each row, as a spreadsheet would show it."""

    frame: pl.DataFrame
    name: str
    rows: pl.Series
    doubts: Mapping[str, Doubt] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)  # From a row of units under the header.

    def column(self, name: str) -> str:
        """The table's own spelling of a column that must be there."""
        columns = self.frame.columns
        if (found := find_column(columns, name)) is not None:
            return found
        close = difflib.get_close_matches(name, columns, n=1)
        listed = ", ".join(map(repr, columns[:12])) + (", ..." if len(columns) > 12 else "")
        advice = f"did you mean {close[0]!r}?" if close else f"its columns are {listed}"
        raise InputError(f"{self.name} has no column {name!r}; {advice}")

    def describe(self, index: int, column: str, problem: str) -> str:
        """Say what is wrong with the cell at position `index`; `problem` follows the cell's value."""
        value = self.frame[column][index]
        shown = "the cell" if value is None else repr(str(value)[:40])
        return f"{self.name}, row {self.rows[index]}, column {column!r}: {shown} {problem}"

    def refuse(self, index: int, column: str, problem: str) -> NoReturn:
        raise InputError(self.describe(index, column, problem))

    def require(self, good: pl.Series, column: str, problem: str) -> None:
        """Refuse the first cell for which `good` is false."""
        if not good.all():
            self.refuse((~good).arg_true()[0], column, problem)

    def holds_numbers(self, column: str) -> bool:
        """Also if a bad cell spoils them, so that `numbers` gets to report that cell."""
        cells = doubt.reading if (doubt := self.doubts.get(column)) else self.frame[column]
        return cells.dtype.is_numeric()

    def filled(self, name: str) -> pl.Series:
        """A column with no empty cell."""
        values = self.frame[self.column(name)]
        if values.has_nulls():
            self.require(values.is_not_null(), values.name, "is empty; fill it in or remove the row")
        return values

    def numbers(self, names: Sequence[str], *, allow_empty: bool = False) -> NDArray[np.float64]:
        """Rows by columns of finite numbers. Empty cells, where allowed, are NaN."""
        matrix = np.empty((self.frame.height, len(names)), order="F")
        for position, name in enumerate(names):
            values = self._undoubted(name, allow_empty)
            numbers = (values.cast(pl.String) if values.dtype.is_temporal() else values).cast(
                pl.Float64, strict=False
            )
            self.require(numbers.is_finite().fill_null(values.is_null()), values.name, "is not a number")
            matrix[:, position] = numbers.to_numpy()
        return matrix

    def dates(self, name: str, *, allow_empty: bool = False) -> pl.Series:
        """A column of Date or Datetime. Numbers are a spreadsheet's serial days, or like 20240131."""
        values = self._undoubted(name, allow_empty)
        if values.dtype.is_temporal():
            return values
        if values.dtype.is_numeric() and values.is_between(*SERIAL_DAYS).all():
            epoch = (SPREADSHEET_EPOCH - date(1970, 1, 1)).days
            return (values.floor().cast(pl.Int32) + epoch).cast(pl.Date)
        text = values.cast(pl.String)
        dates = text.str.to_date("%Y%m%d", strict=False)
        good = values.is_null() | (dates.is_not_null() & (text.str.len_chars() == 8))
        self.require(good, values.name, "is not a date; write it like 2024-01-31")
        return dates

    def _undoubted(self, name: str, allow_empty: bool) -> pl.Series:
        column = self.column(name)
        if doubt := self.doubts.get(column):
            self.refuse(doubt.index, column, doubt.reason)
        return self.frame[column] if allow_empty else self.filled(column)
