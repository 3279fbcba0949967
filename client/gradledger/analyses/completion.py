"""The twin of `gradledger complete`."""

import logging
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from gradledger.errors import InputError
from gradledger.queries import run_query
from gradledger_analytics.tables import Table, TableSource, find_column, load_table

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
    value = table.column(value) if value else _value_column(table, asked)
    values = table.numbers([value], allow_empty=True)[:, 0]
    observed = pl.Series(~np.isnan(values))
    if not observed.any():
        raise InputError(f"{table.name} has no value in {value!r}")
    if at is not None and not observed.all():
        log.warning("note: %d rows have no %r, and count as gaps", (~observed).sum(), value)

    cells, wanted = [], []
    for name in table.frame.columns:
        if name != value:
            labels, others = _alike(table, asked, name)
            cells.append(labels.filter(observed))
            wanted.append(others.filter(~observed) if at is None else others)
            seen = others.is_in(cells[-1].unique().implode())
            asked.require(
                seen, asked.column(name), f"has no observed cell in {table.name}, so nothing is known of it"
            )
    cells.append(pl.Series(value, values).filter(observed))
    tables = {"cells": pl.DataFrame(cells), "at": pl.DataFrame(wanted)}
    result = run_query("complete", tables, {"rank": rank, "seed": seed}, session=session, record=record)
    return result if at is not None else result | {"rows": table.rows.filter(~observed).to_list()}


def _value_column(table: Table, asked: Table) -> str:
    """The one column that the cells to fill lack, or else the last."""
    lacking = [name for name in table.frame.columns if find_column(asked.frame.columns, name) is None]
    if len(lacking) > 1:
        raise InputError(
            f"{asked.name} lacks {lacking[0]!r} and {lacking[1]!r}; it needs every column but the value"
        )
    return (lacking or table.frame.columns)[-1]


def _alike(table: Table, asked: Table, name: str) -> tuple[pl.Series, pl.Series]:
    """An index column of both tables, in one type: a short file may have only the numeric labels."""
    labels, others = table.filled(name), asked.filled(name).alias(name)
    if labels.dtype == others.dtype:
        return labels, others
    if labels.dtype.is_temporal() or others.dtype.is_temporal():
        labels, others = table.dates(name), asked.dates(name).alias(name)
    both = pl.concat([labels.to_frame(), others.to_frame()], how="vertical_relaxed").to_series()
    return both[: len(labels)], both[len(labels) :]
