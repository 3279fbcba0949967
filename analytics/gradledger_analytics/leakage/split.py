"""Training data that reaches the test set: rows, near-copies, people, and scaling fitted on both."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from gradledger_analytics.arrays import Floats, Integers, filled, standardised
from gradledger_analytics.errors import InputError
from gradledger_analytics.leakage.data import Column, as_columns
from gradledger_analytics.leakage.findings import Finding, percent
from gradledger_analytics.tables import find_column, name_key
from gradledger_analytics.tables.table import names_an_id

PROBES = 2_000
FEW_VALUES = 12
NEAR = 0.3  # Of the distance to the third nearest training row.
_PERSON = (
    "account|athlete|borrower|client|customer|cust|driver|employee|household|individual|member|participant"
    "|patient|person|player|respondent|speaker|student|subject|subj|user|volunteer"
)
_REFIT = "; fit the scaler on the training rows"
_KEY = "id|uuid|no|nr|nbr|num|number|code|key|name"


def split_findings(
    train: pl.DataFrame, test: pl.DataFrame, target: str | None, groups: Sequence[str]
) -> Iterator[Finding]:
    both, cut = _stack(train, test, target), train.height
    for name in groups:
        if name not in both.columns:
            raise InputError(f"the test table has no column {name!r}")
    yield from _shared_groups(both, cut, groups)
    columns = [column for column in as_columns(both) if not _is_serial(column, cut)]
    features = [column for column in columns if column.name != target]
    if features:
        yield from _shared_rows(features, cut)
        yield from _shared_scaling([column for column in features if not column.is_category], cut)


def _stack(train: pl.DataFrame, test: pl.DataFrame, target: str | None) -> pl.DataFrame:
    matched = {name: found for name in train.columns if (found := find_column(test.columns, name))}
    if not set(matched) - {target}:
        raise InputError("the test table has none of the training table's columns")
    same = pl.DataFrame([test[found].alias(name) for name, found in matched.items()])
    return pl.concat([train[list(matched)], same], how="vertical_relaxed")


def _is_serial(column: Column, cut: int) -> bool:
    """A row's number or label, which a copy need not keep."""
    first = column.take(slice(cut))
    whole = column.is_category or (first.values % 1 == 0).all()
    return bool(whole and first.distinct == cut and (column.is_category or np.ptp(first.values) < 10 * cut))


def _shared_groups(both: pl.DataFrame, cut: int, declared: Sequence[str]) -> Iterator[Finding]:
    for cells in both:
        key = name_key(cells.name).replace(".", "").replace("-", "")
        is_person = re.fullmatch(f"({_PERSON})({_KEY})?|id({_PERSON})", key)
        is_key = names_an_id(cells.name) or key in ("group", "recording", "session")
        if cells.name not in declared:
            if not (is_person or is_key) or cells.dtype.is_float() or cells.n_unique() < 5:
                continue
            # Each file may simply number its rows from the top.
            if cells.dtype.is_integer() and all(
                (part.diff() == 1).all() for part in (cells[:cut], cells[cut:])
            ):
                continue
        tested = cells[cut:].drop_nulls()
        shared = tested.filter(tested.is_in(cells[:cut].implode()))
        if len(shared):
            evidence = (
                f"{shared.n_unique():,} of the test table's {tested.n_unique():,} values of {cells.name}, "
                f"with {percent(len(shared) / len(tested))} of its rows, are also in training; split by it"
            )
            yield Finding([cells.name], "group", cells.name in declared or bool(is_person), evidence)


def _beyond_chance(hits: int, trials: int, usual_hits: int, usual_trials: int) -> bool:
    """Whether two rates differ by a likelihood ratio that chance gives once in 10,000 times."""

    def fit(count: int, total: int) -> float:
        return sum(part * math.log(part / total) for part in (count, total - count) if part)

    gain = fit(hits, trials) + fit(usual_hits, usual_trials) - fit(hits + usual_hits, trials + usual_trials)
    return hits / trials > usual_hits / usual_trials and gain > 7.5


def _shared_rows(columns: Sequence[Column], cut: int) -> Iterator[Finding]:
    names = [column.name for column in columns]
    hashes = pl.DataFrame({column.name: column.groups[0] for column in columns}).hash_rows()
    copied = hashes[cut:].is_in(hashes[:cut].implode()).to_numpy()
    tested, count = len(copied), int(copied.sum())
    # Rows of a few common values match by chance. The factor allows for related columns.
    surprise = sum(np.log(len(hashes) / column.groups[1])[column.groups[0][cut:]] for column in columns)
    rare = cut + np.flatnonzero(copied & (surprise > 1.5 * math.log(cut * tested)))
    if all(column.distinct <= FEW_VALUES for column in columns):
        # Closely related answers, as in a survey, crowd into few patterns, which then match by chance.
        rare = np.array([row for row in rare[:20] if not _has_variant(columns, row, cut)])
    telling = len(rare)
    repeated = int(hashes[:cut].is_duplicated().sum())
    unusual = _beyond_chance(count, tested, repeated, cut)
    if telling or unusual or count / tested > 1.5 * repeated / cut:
        evidence = f"{count:,} of the {tested:,} test rows are also training rows"
        yield Finding(names, "duplicates", unusual or telling >= min(3, tested / 10), evidence)

    distinct = np.flatnonzero(hashes[:cut].is_first_distinct().to_numpy())
    fresh = cut + np.flatnonzero(~copied)
    if len(distinct) < 20 or not len(fresh) or all(column.is_category for column in columns):
        return
    points, random = _coordinates(columns), np.random.default_rng(0)
    probes, controls = (random.permutation(rows)[:PROBES] for rows in (fresh, distinct))
    gaps, usual = _gaps(points, probes, distinct, skip=0), _gaps(points, controls, distinct, skip=1)
    measured = sum(not column.is_category and column.distinct > min(50, cut / 3) for column in columns)
    for limit in (NEAR, NEAR / 3, NEAR / 10, NEAR / 30):
        near = int((gaps < limit).sum())
        # Copies made before the split are as common inside training, so geometry has a say too.
        impossible = measured >= 5 and limit < NEAR and near >= max(3, 0.05 * len(gaps))
        if impossible or _beyond_chance(near, len(gaps), int((usual < limit).sum()), len(usual)):
            evidence = (
                f"{near:,} of {len(gaps):,} test rows checked lie at least {1 / limit:.0f} times nearer to "
                "one training row than to its neighbours"
            )
            yield Finding(names, "near-copies", True, evidence)
            return


def _has_variant(columns: Sequence[Column], row: int, cut: int) -> bool:
    """Whether some training row differs from this one in a single column."""
    differences = sum(column.groups[0][:cut] != column.groups[0][row] for column in columns)
    return bool(np.any(differences == 1))


def _coordinates(columns: Sequence[Column]) -> Floats:
    """Numbers by their deviation. A category is a random corner, so that any two lie about as far apart."""
    axes: list[Floats] = []
    for column in columns:
        if column.is_category:
            axes.extend(np.random.default_rng(0).normal(size=(3, column.distinct))[:, column.groups[0]] / 2)
        else:
            axes.append(standardised(filled(column.values[:, None]))[:, 0])
    return np.array(axes).T


def _gaps(points: Floats, probes: Integers, rows: Integers, skip: int) -> Floats:
    """For each probe, the distance to the nearest of `rows` over that to the third, past the first `skip`."""
    known = points[rows].astype(np.float32)
    halves = (known * known).sum(axis=1) / 2
    ratios = []
    for block in np.array_split(probes, -(-len(probes) * len(rows) // 4_000_000)):
        closeness = points[block].astype(np.float32) @ known.T
        closeness -= halves
        distances = []
        for _ in range(skip + 3):
            nearest = closeness.argmax(axis=1)
            closeness[np.arange(len(block)), nearest] = -np.inf
            distances.append(np.linalg.norm(points[block] - points[rows[nearest]], axis=1))
        ordered = np.sort(distances, axis=0)
        ratios.append((ordered[skip] + 1e-12) / (ordered[-1] + 1e-12))
    return np.concatenate(ratios)


def _shared_scaling(columns: Sequence[Column], cut: int) -> Iterator[Finding]:
    def off_standard(values: Floats) -> float:
        values = values[~np.isnan(values)]
        if len(values) < 2:
            return math.inf
        return float(abs(values.mean()) + min(abs(values.std(ddof=ddof) - 1) for ddof in (0, 1)))

    def spans_unit(values: Floats) -> bool:
        return bool(abs(np.fmin.reduce(values)) < 1e-9 and abs(np.fmax.reduce(values) - 1) < 1e-9)

    varied = [column for column in columns if column.distinct > 3]
    # Draws from a standard normal miss by about 1 / √rows; a fitted scaler misses by its rounding.
    centred = [
        column.name
        for column in varied
        if (whole := off_standard(column.values)) < 0.02 / len(column.values) ** 0.5
        and off_standard(column.values[:cut]) > 10 * whole
    ]
    if len(centred) >= 2 or any(
        off_standard(one.values) < 0.003 / len(one.values) ** 0.5 for one in varied if one.name in centred
    ):
        evidence = "these columns have mean 0 and deviation 1 over both tables together, but not in training"
        yield Finding(centred, "scaling", True, evidence + _REFIT)
    inside = [one for one in varied if np.nanmin(one.values) > -1e-9 and np.nanmax(one.values) < 1 + 1e-9]
    spanning = [column for column in inside if spans_unit(column.values)]
    borrowed = [column.name for column in spanning if not spans_unit(column.values[:cut])]
    if borrowed and len(spanning) == len(inside):
        evidence = "these columns reach exactly 0 and 1 only with the test rows" + _REFIT
        yield Finding(borrowed, "scaling", len(spanning) >= 2, evidence)
