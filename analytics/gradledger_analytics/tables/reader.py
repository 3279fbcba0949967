"""Reading a table from a file, or taking one that is already in memory."""

import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from gradledger_analytics.errors import InputError
from gradledger_analytics.tables import files
from gradledger_analytics.tables.cells import type_columns
from gradledger_analytics.tables.layout import check_names, split_grid, tidy_name
from gradledger_analytics.tables.table import Table, name_key

TableSource: TypeAlias = str | os.PathLike[str] | pl.DataFrame | Mapping[str, Any] | Table

log = logging.getLogger(__name__)


def load_table(
    source: TableSource,
    *,
    text: Collection[str] = (),
    day_first: bool | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a file, whose content tells its format, or wrap a data frame or a mapping of columns.

    Columns named in `text` stay as written. `day_first` settles dates like 01/02/2024.
    """
    if isinstance(source, Table):
        return source
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the table"
    try:
        table, separator = _open(source, name, sheet)
    except InputError as error:
        raise InputError(f"cannot read {name}: {error}") from None
    keys = set(map(name_key, text))
    as_text = {column for column in table.frame.columns if name_key(column) in keys}
    return type_columns(table, separator, as_text, day_first)


def _open(
    source: str | os.PathLike[str] | pl.DataFrame | Mapping[str, Any], name: str, sheet: str | None
) -> tuple[Table, str | None]:
    """The cells, and the separator of the text that they came as; None if they came with types."""
    if not isinstance(source, str | os.PathLike):
        return _from_frame(_as_frame(source), name), None
    data = files.read_bytes(Path(source))
    if data.startswith(b"PAR1"):
        return _from_frame(files.read_parquet(data), name), None
    is_workbook = data.startswith(b"PK\x03\x04")
    grid, separator = (files.sheet_grid(data, sheet), ",") if is_workbook else files.text_grid(data)
    return split_grid(grid, name), separator


def read_table(source: TableSource, **options: Any) -> pl.DataFrame:
    """The columns of `load_table` alone, with a note for each that had to stay text."""
    table = load_table(source, **options)
    for column, doubt in table.doubts.items():
        log.warning("note: %s. The column is read as text", table.describe(doubt.index, column, doubt.reason))
    return table.frame


def _as_frame(source: pl.DataFrame | Mapping[str, Any]) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    try:
        return pl.DataFrame({str(name): _as_column(values) for name, values in source.items()}, strict=False)
    except (AttributeError, TypeError, pl.exceptions.PolarsError):
        raise InputError("give a path, a data frame, or names mapped to columns of one length") from None


def _as_column(values: Any) -> Any:
    # Polars would need pyarrow for a pandas column.
    return values.to_numpy(dtype=object, na_value=None).tolist() if hasattr(values, "iloc") else values


def _from_frame(frame: pl.DataFrame, name: str) -> Table:
    """Columns that come with types keep them, in the few kinds that a text file would give."""
    if frame.is_empty():
        raise InputError("it has no rows")
    files.check_shape(*frame.shape)
    names = [tidy_name(column) for column in frame.columns]
    check_names(names)
    columns = [_plain(values.alias(column)) for values, column in zip(frame, names, strict=True)]
    return Table(pl.DataFrame(columns), name, pl.int_range(1, frame.height + 1, eager=True))


def _plain(values: pl.Series) -> pl.Series:
    kind = values.dtype
    if kind.is_nested() or kind in (pl.Binary, pl.Object):
        raise InputError(f"column {values.name!r} holds {kind}; give one number, date or text in each cell")
    if kind.is_float() or kind.is_decimal():
        return values.cast(pl.Float64).fill_nan(None)
    if kind == pl.Duration:
        return values.dt.total_microseconds() / 1e6
    if kind.is_integer() or kind in (pl.Boolean, pl.Date, pl.Datetime):
        return values
    return values.cast(pl.String).str.strip_chars().replace("", None)
