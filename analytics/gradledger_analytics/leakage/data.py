"""A table as the leak checks see it: every column as numbers or as codes, beside the target."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from gradledger_analytics.arrays import Floats, Integers, Mask, standardised
from gradledger_analytics.errors import InputError
from gradledger_analytics.tables import name_key
from gradledger_analytics.tables.cells import MISSING

Task = Literal["classification", "regression"]

SAMPLE_ROWS = 5_000
MIN_ROWS = 20
MAX_CLASSES = 30  # Rarer ones are scored as one class.
RARE_CLASS = 20  # A smaller class gets less than an equal say in a score.


@dataclass(frozen=True)
class Column:
    """Numbers, or the codes of categories. An empty cell is NaN."""

    name: str
    values: Floats
    is_category: bool = False

    @cached_property
    def empty(self) -> Mask:
        return np.isnan(self.values)

    @cached_property
    def groups(self) -> tuple[Integers, Integers]:
        """Each row's group of equal values, in rising order with the empty cells last, and their sizes."""
        _, group, sizes = np.unique(self.values, return_inverse=True, return_counts=True)
        return group, sizes

    @property
    def distinct(self) -> int:
        return len(self.groups[1])

    @cached_property
    def ranks(self) -> Floats:
        """From 0 to 1, with ties at their middle."""
        group, sizes = self.groups
        ranks: Floats = ((sizes.cumsum() - sizes / 2) / len(group))[group]
        return ranks

    def take(self, rows: Integers | Mask | slice) -> "Column":
        return Column(self.name, self.values[rows], self.is_category)


@dataclass(frozen=True)
class Target:
    column: Column
    labels: list[str] | None  # The classes, by code; None for a number.

    @property
    def size(self) -> int:
        return len(self.column.values)

    @cached_property
    def weights(self) -> Floats:
        """Give the classes an equal say, so that a score does not depend on how rare one is."""
        if self.labels is None:
            return np.ones(self.size)
        group, sizes = self.column.groups
        weights = 1 / np.maximum(sizes, RARE_CLASS)[group]
        balanced: Floats = weights / weights.mean()
        return balanced

    @cached_property
    def outputs(self) -> Floats:
        """What a score predicts, centred, one row for each output: class indicators, or the rank."""
        group, sizes = self.column.groups
        if self.labels is None:
            outputs = self.column.ranks[None]
        else:
            outputs = (group == np.arange(len(sizes) if len(sizes) > 2 else 1)[:, None]).astype(float)
        centred: Floats = outputs - (outputs @ self.weights / self.size)[:, None]
        return centred

    @cached_property
    def basis(self) -> Floats:
        """Orthonormal, centred columns that span the classes, or the number itself."""
        if self.labels is None:
            return np.asarray(standardised(self.column.values[:, None]) / self.size**0.5)
        group, sizes = self.column.groups
        basis: Floats = np.linalg.qr(standardised(np.eye(len(sizes))[group][:, 1:]))[0]
        return basis

    @property
    def effective_size(self) -> int:
        """Rows that carry evidence: a rare class is no better known for the many rows of another."""
        return (
            self.size
            if self.labels is None
            else min(self.size, 2 * (self.size - self.column.groups[1].max()))
        )

    def take(self, rows: Integers | Mask | slice) -> "Target":
        return Target(self.column.take(rows), self.labels)


def _as_numbers(cells: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if kind == pl.String:
        cells = pl.when(~cells.is_in(MISSING)).then(cells).str.to_lowercase().rank("dense")
    elif kind.is_temporal():
        cells = cells.dt.epoch("ms") / 86_400_000
    return cells.cast(pl.Float64)


def _column(name: str, cells: pl.Series, is_category: bool) -> Column:
    values = cells.to_numpy()
    # Squares of anything larger overflow, and an infinity is a gap in all but name.
    return Column(name, np.where(np.abs(values) < 1e100, values, np.nan), is_category)


def as_columns(frame: pl.DataFrame) -> list[Column]:
    """In order of name, so that the order in the file changes nothing. Constant columns are left out."""
    numbers = frame.select(_as_numbers(pl.nth(at), kind) for at, kind in enumerate(frame.dtypes))
    columns = []
    for cells, kind in zip(numbers, frame.dtypes, strict=True):
        column = _column(cells.name, cells, kind == pl.String)
        if column.is_category and column.distinct > frame.height / 20:
            # "REF-paid-1042" says nothing as a whole, but may once its serial number is gone.
            stems = frame[[cells.name]].select(_as_numbers(pl.first().str.replace_all(r"\d+", ""), kind))
            stem = _column(cells.name, stems.to_series(), is_category=True)
            column = stem if 1 < stem.distinct - stem.empty.any() <= frame.height / 20 else column
        columns.append(column)
    return sorted((column for column in columns if column.distinct > 1), key=lambda one: name_key(one.name))


def as_target(cells: pl.Series, task: Task | None) -> Target:
    is_text = cells.dtype in (pl.String, pl.Boolean)
    if is_text and task == "regression":
        raise InputError(f"the target {cells.name!r} holds text, so the task cannot be regression")
    distinct = cells.n_unique()
    if distinct < 2:
        raise InputError(f"the target {cells.name!r} has one value only, so nothing can give it away")
    few = distinct == 2 or (cells.dtype.is_integer() and distinct <= min(20, len(cells) / 10))
    if (task or ("classification" if is_text or few else "regression")) == "regression":
        (column,) = as_columns(cells.to_frame())
        if column.empty.any():
            raise InputError(f"the target {cells.name!r} has a value that is not finite; empty that cell")
        return Target(column, None)
    keys = cells.str.to_lowercase() if cells.dtype == pl.String else cells
    _, first, codes, sizes = np.unique(
        keys.rank("dense").to_numpy(), return_index=True, return_inverse=True, return_counts=True
    )
    if 2 * len(sizes) > len(cells):
        raise InputError(
            f"the target {cells.name!r} differs in most rows; name a column of classes or numbers"
        )
    labels = [str(label) for label in cells.gather(first)]
    if len(sizes) > MAX_CLASSES:
        codes[np.isin(codes, np.argsort(-sizes, kind="stable")[MAX_CLASSES:])] = len(labels)
        labels.append("a rare class")
    return Target(Column(cells.name, codes.astype(float), is_category=True), labels)


def sample_rows(frame: pl.DataFrame, target: Target | None = None) -> Integers:
    """Rows in random order, with rare classes early, so that any first few make a fair sample."""
    priority = np.random.default_rng(0).exponential(size=frame.height)
    order = np.argsort(priority if target is None else priority / target.weights)[:SAMPLE_ROWS]
    # A repeated row is no new evidence. But where few columns tell rows apart, repeats are mere chance.
    sample = frame[order]
    first = sample.hash_rows().is_first_distinct().to_numpy()
    if first.all() or first.sum() < MIN_ROWS:
        return order
    telling = sum(
        4 * count > first.sum() for count in sample.select(pl.all().n_unique()).row(0) if count > 10
    )
    return order[first] if telling >= 3 else order
