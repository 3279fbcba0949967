"""The `leak` query: run every check, then rank what they found."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from gradledger_analytics.errors import InputError
from gradledger_analytics.leakage.columns import column_findings
from gradledger_analytics.leakage.data import MIN_ROWS, Target, Task, as_columns, as_target, sample_rows
from gradledger_analytics.leakage.findings import Finding
from gradledger_analytics.leakage.formulas import formula_findings
from gradledger_analytics.leakage.mixture import fit_mixture
from gradledger_analytics.leakage.origin import Witnesses
from gradledger_analytics.leakage.pairs import coupled_pairs
from gradledger_analytics.leakage.scores import score
from gradledger_analytics.leakage.split import split_findings

SCORE_UNIT = 0.1  # The mixture's components have deviation 1.
BLANKS = 10  # Scores of columns that know nothing, so that even a narrow table has a low group.
PLOTTED_ROWS = 400


def find_leaks(
    *,
    train: pl.DataFrame,
    test: pl.DataFrame | None = None,
    target: str | None = None,
    task: Task | None = None,
    after: Sequence[str] = (),
    groups: Sequence[str] = (),
    pairs: bool = False,
    points: bool = False,
) -> dict[str, Any]:
    """`leaks` holds the sure findings and `review` the others. `points` adds a few rows of each, to plot."""
    if unknown := {*after, *groups, *([] if target is None else [target])} - set(train.columns):
        raise InputError(f"the table has no column {min(unknown)!r}")
    if target in after:
        raise InputError(f"{target!r} is the target; declare only other columns as known afterwards")
    if groups and test is None:
        raise InputError("finding shared groups needs a test table; give --test")
    result: dict[str, Any] = {"target": target, "rows": train.height}
    findings = [
        Finding([name], "declared", True, f"{name} is declared as known only afterwards") for name in after
    ]
    scores: dict[str, float] = {}
    outcome = None
    if target is not None:
        labelled = train.filter(train[target].is_not_null())
        outcome, scores, found = _check_columns(labelled, target, task, after)
        findings += found
        result |= {
            "task": "regression" if outcome.labels is None else "classification",
            "classes": outcome.labels if points else None,
            "rows_without_target": train.height - labelled.height,
            "rows_scored": outcome.size,
        }
    if test is not None:
        findings += split_findings(train, test, target, groups)
    result |= _ranked(findings, scores, outcome if points else None)
    result["scores"] = {
        name: round(scores[name], 4) for name in sorted(scores, key=lambda name: -scores[name])
    }
    if pairs:
        result["pairs"] = coupled_pairs(as_columns(train[sample_rows(train)]))
    return result


def _check_columns(
    frame: pl.DataFrame, name: str, task: Task | None, after: Sequence[str]
) -> tuple[Target, dict[str, float], list[Finding]]:
    if frame.height < MIN_ROWS:
        raise InputError(f"{frame.height} rows have a value of {name!r}, and finding leaks takes {MIN_ROWS}")
    if frame.width < 2:
        raise InputError(f"the table has no column but the target {name!r}")
    whole = as_target(frame[name], task)
    rows = sample_rows(frame, whole)
    target, columns = whole.take(rows), as_columns(frame.drop(name)[rows])
    scores = {column.name: score(column, target) for column in columns}
    columns = [column for column in columns if column.name not in after]
    if not columns or target.column.distinct < 2:
        return target, scores, []
    undeclared = {column.name: scores[column.name] for column in columns}
    witnesses = Witnesses(columns, undeclared, target)
    singles = column_findings(columns, undeclared, target, witnesses)
    leaks = {finding.columns[0] for finding in singles if finding.sure}
    formulas = list(formula_findings(columns, undeclared, leaks, target, witnesses))
    settled = {member for finding in formulas if finding.sure for member in finding.columns}
    return target, scores, [one for one in singles if one.sure or one.columns[0] not in settled] + formulas


def _ranked(findings: Sequence[Finding], scores: dict[str, float], plotted: Target | None) -> dict[str, Any]:
    reported = {name for finding in findings if finding.strength is not None for name in finding.columns}
    background = [value for name, value in scores.items() if name not in reported] + [0.0] * BLANKS
    strengths = [finding.strength for finding in findings if finding.strength is not None]
    mixture = fit_mixture(np.array(background + strengths) / SCORE_UNIT) if strengths else None
    lists: dict[str, list[dict[str, Any]]] = {"leaks": [], "review": []}
    for finding in findings:
        entry: dict[str, Any] = {
            "columns": finding.columns,
            "kind": finding.kind,
            "probability": 1.0,
            "score": None,
        }
        if mixture and finding.strength is not None:
            chance = mixture.in_high(np.array([finding.strength / SCORE_UNIT]))[0]
            entry |= {"probability": round(float(chance), 4), "score": round(finding.strength, 4)}
        entry["evidence"] = finding.evidence
        if plotted and finding.shown:
            entry["points"] = {
                "name": finding.shown.name,
                "is_category": finding.shown.is_category,
                "x": finding.shown.values[:PLOTTED_ROWS],
                "y": plotted.column.values[:PLOTTED_ROWS],
            }
        lists["leaks" if finding.sure else "review"].append(entry)
    for entries in lists.values():
        entries.sort(key=lambda entry: (-entry["probability"], -(entry["score"] or 1)))
    return lists
