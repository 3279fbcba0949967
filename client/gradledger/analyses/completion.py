"""The twin of `gradledger complete`."""

import logging
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from gradledger.queries import run_query
from gradledger_analytics.errors import InputError
from gradledger_analytics.tables import Table, TableSource, find_column, load_table, name_key

if TYPE_CHECKING:
    from gradledger.session import Session

log = logging.getLogger(__name__)


def complete(
    file: TableSource,
    rank: int,
    at: TableSource | None = None,
    *,
    value: str | None = None,
    seed: int = 0,
    day_first: bool | None = None,
    sheet: str | None = None,
    session: "Session | None" = None,
    record: bool = False,
) -> dict[str, Any]:
    """Fit a CP model to a long table, and give its `values` at the rows of `at`.

    Without `at` they are for the rows whose value is empty, and `rows` has those rows' numbers.
    """
    table = load_table(file, day_first=day_first, sheet=sheet)
    asked = table if at is None else load_table(at, day_first=day_first)
    lacking = [name for name in table.frame.columns if find_column(asked.frame.columns, name) is None]
    value = table.column(value) if value else _value_column(table, lacking)
    values = table.numbers([value], allow_empty=True)[:, 0]
    observed = pl.Series(~np.isnan(values))
    if not observed.any():
        raise InputError(f"{table.name} has no value in {value!r}")
    if at is not None and not observed.all():
        log.warning("note: %d rows have no %r, and count as gaps", (~observed).sum(), value)

    cells, wanted = [], []
    for name in _index_columns(table, value, lacking):
        labels, others = _alike(table, asked, name)
        cells.append(labels.filter(observed))
        wanted.append(others.filter(~observed) if at is None else others)
        seen = others.is_in(cells[-1].unique().implode())
        asked.require(seen, asked.column(name), f"has no observed cell in {table.name}; leave that row out")
    if cells and (repeats := len(cells[0]) - pl.DataFrame(cells).hash_rows().n_unique()):
        log.warning("note: %d rows repeat an earlier row's index, and count as further readings", repeats)
    cells.append(pl.Series(value, values).filter(observed))
    tables = {"cells": pl.DataFrame(cells), "at": pl.DataFrame(wanted)}
    result = run_query("complete", tables, {"rank": rank, "seed": seed}, session=session, record=record)
    return result if at is not None else result | {"rows": table.rows.filter(~observed).to_list()}


def _value_column(table: Table, lacking: list[str]) -> str:
    """The last column of numbers that the cells to fill lack; or else the table's last column."""
    numeric = [name for name in lacking if table.holds_numbers(name)]
    return (numeric or table.frame.columns)[-1]


def _index_columns(table: Table, value: str, lacking: list[str]) -> list[str]:
    """In order of name. One that the cells to fill lack is a remark, if the rest tell the cells apart."""
    index = sorted(
        (name for name in table.frame.columns if name != value and name not in lacking), key=name_key
    )
    if unused := [name for name in lacking if name != value]:
        if len(index) < 2 or table.frame[index].is_duplicated().any():
            raise InputError(f"the cells to fill have no column {unused[0]!r}; give them every index column")
        log.warning("note: not used as an index or as the value: %s", ", ".join(map(repr, unused)))
    return index


def _alike(table: Table, asked: Table, name: str) -> tuple[pl.Series, pl.Series]:
    """An index column of both tables, in one type: a short file may have only the numeric labels."""
    labels, others = table.filled(name), asked.filled(name).alias(name)
    if labels.dtype == others.dtype:
        return labels, others
    if labels.dtype.is_temporal() or others.dtype.is_temporal():
        labels, others = table.dates(name), asked.dates(name).alias(name)
    both = pl.concat([labels.to_frame(), others.to_frame()], how="vertical_relaxed").to_series()
    return both[: len(labels)], both[len(labels) :]
