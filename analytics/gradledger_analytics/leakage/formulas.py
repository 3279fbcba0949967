"""Two or three columns that give the target away together."""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from gradledger_analytics.arrays import filled, standardised
from gradledger_analytics.leakage.candidates import SCREEN_ROWS, TRIPLE_COLUMNS, Candidate, candidates
from gradledger_analytics.leakage.data import Column, Target
from gradledger_analytics.leakage.findings import Finding, Kind, percent
from gradledger_analytics.leakage.origin import Witnesses
from gradledger_analytics.leakage.scores import score
from gradledger_analytics.leakage.verdict import COPY, STRONG, is_copy, spread_within, worth_testing

MAX_FORMULAS = 8
GAIN = 4  # A formula must leave this many times less unexplained than its best member.
IDENTITY = 0.9999


def formula_findings(
    columns: Sequence[Column],
    scores: dict[str, float],
    leaks: Collection[str],
    target: Target,
    witnesses: Witnesses,
) -> Iterator[Finding]:
    """Take out each sure formula's columns, and search again."""
    # A leak stays in the first search, since it may be one part of an exact sum.
    pool = [
        column
        for column in columns
        if scores[column.name] < IDENTITY and not (target.labels and column.name in leaks)
    ]
    pool = _by_promise(pool, scores, target)
    known = set(leaks)
    for _ in range(MAX_FORMULAS):
        if len(pool) < 2:
            return
        judged = [
            _judge(candidate, strength, scores, known, target, witnesses)
            for candidate, strength in _scored(candidates(pool, target), scores, target, len(columns))
            if (strength >= IDENTITY and candidate.form == "plain") or known.isdisjoint(candidate.members)
        ]
        if sure := [finding for finding in judged if finding.sure]:
            best = min(sure, key=_cost)
            known.update(best.columns)
            yield best
        elif not any(column.name in known for column in pool):
            # A strong member is up for review by itself.
            unsure = [
                one
                for one in judged
                if (one.strength or 0) >= STRONG > max(map(scores.__getitem__, one.columns))
            ]
            yield from sorted(unsure, key=_cost)[:1]
            return
        pool = [column for column in pool if column.name not in known]


def _cost(finding: Finding) -> float:
    """A third column has to earn its place, and so does a fitted number."""
    assert finding.strength is not None and finding.shown is not None
    return (1.005 - finding.strength) * 5.0 ** len(finding.columns) * (1 + len(finding.shown.name) / 200)


def _by_promise(columns: list[Column], scores: dict[str, float], target: Target) -> list[Column]:
    """In a wide table, first the columns that a linear fit leans on, or that are strong alone."""
    if len(columns) <= TRIPLE_COLUMNS:
        return columns
    columns = sorted(columns, key=lambda column: -scores[column.name])[:2000]
    values = np.array([column.values[:4000] for column in columns]).T
    unit = standardised(filled(values))
    inverse = np.linalg.inv(unit.T @ unit + 1e-3 * np.eye(len(columns)))
    leaning = ((inverse @ (unit.T @ target.basis[:4000])) ** 2).sum(axis=1) / inverse.diagonal()
    places = np.minimum(np.argsort(np.argsort(-leaning)), np.arange(len(columns)))
    return [columns[at] for at in np.argsort(places, kind="stable")]


def _scored(
    found: Sequence[Candidate], scores: dict[str, float], target: Target, width: int
) -> Iterator[tuple[Candidate, float]]:
    """The candidates that gain much on their members, beyond what so wide a search finds by chance."""
    few = target.take(slice(2 * SCREEN_ROWS)) if target.size > 4 * SCREEN_ROWS else None
    for candidate in found:
        derived, judge = candidate.derived, target
        alone = max(scores[name] for name in candidate.members)
        if len(candidate.members) < 2 or derived.empty.mean() > 0.5:
            continue
        if few and not derived.empty.any() and score(derived.take(slice(few.size)), few) < max(0.4, alone):
            continue
        if derived.empty.any():
            derived, judge = derived.take(~derived.empty), target.take(~derived.empty)
        if derived.is_category and 5 * derived.distinct > judge.size:
            continue
        strength = score(derived, judge)
        if judge.labels and strength >= 0.9 and not derived.is_category:
            # Neighbours blur the edge of each class, which must not make an exact formula look inexact.
            strength = max(strength, 1 - spread_within(derived, judge) * judge.column.distinct**2)
        searched = len(candidate.members) * math.log(6 * width) + math.log(1e6)
        # A row of a class can be fitted by luck half the time, however exactly.
        per_row = min(-math.log(max(1 - strength, 1e-12)) / 2, math.log(2) if target.labels else math.inf)
        gain = GAIN if strength >= STRONG else GAIN / 2
        if gain * (1 - strength) <= 1 - alone and (judge.effective_size - 5) * per_row > searched:
            yield candidate, strength


def _judge(
    candidate: Candidate,
    strength: float,
    scores: dict[str, float],
    known: Collection[str],
    target: Target,
    witnesses: Witnesses,
) -> Finding:
    alone, derived = max(scores[name] for name in candidate.members), candidate.derived
    if target.labels is None:
        sure = strength >= (0.985 if candidate.form == "plain" else 0.999)
    elif candidate.form == "cells":
        sure = strength >= 0.85 and alone <= 0.2
    else:
        # Honest columns can part the classes too, but do not then fall on one value for each.
        parts = candidate.form == "plain" and alone < 0.6
        clumped = strength >= 0.9 and spread_within(derived, target) < 0.2 / target.column.distinct**2
        sure = clumped or (parts and strength >= 0.97)
    evidence = (
        f"{derived.name} explains {percent(strength)} of {target.column.name}, "
        f"and none of these columns more than {percent(alone)} alone"
    )
    # A weighted sum of useful columns is what an honest model is.
    telling = alone <= 0.3 and (candidate.form != "fitted")
    if not sure and telling and worth_testing(strength, target):
        without = {*candidate.members, *known}
        origin = witnesses.origin(derived, strength, without)
        if is_copy(derived, strength, origin, target) and witnesses.any_detached(candidate.members, without):
            sure, evidence = True, evidence + COPY
    kind: Kind = "interaction" if candidate.form == "cells" else "formula"
    return Finding(sorted(candidate.members), kind, sure, evidence, strength, derived)
