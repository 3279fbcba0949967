"""Single columns that give the target away: by their values, by being empty, or by a placeholder."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gradledger_analytics.arrays import Mask
from gradledger_analytics.leakage.data import Column, Target
from gradledger_analytics.leakage.findings import Finding, percent
from gradledger_analytics.leakage.origin import Witnesses
from gradledger_analytics.leakage.scores import score
from gradledger_analytics.leakage.verdict import COPY, EXACT, STRONG, is_copy, worth_testing

CHANCE = math.log(1e-6)


def column_findings(
    columns: Sequence[Column], scores: dict[str, float], target: Target, witnesses: Witnesses
) -> list[Finding]:
    """At most one finding for each column."""
    found = {finding.columns[0]: finding for column in columns if (finding := _by_gaps(column, target))}
    ranked = sorted(columns, key=lambda column: -scores[column.name])
    many = max(3, len(columns) / 3)  # So many strong columns mean an easy task sooner than so many leaks.
    near_exact = sum(value >= EXACT for value in scores.values())
    copies = []
    for column in ranked:
        name, strength = column.name, scores[column.name]
        if name in found or _is_identifier(column, target):
            continue
        is_label = target.labels is not None and column.distinct <= target.column.distinct + 1
        exact = 0.9 if is_label else EXACT if near_exact < many else 0.999
        if target.effective_size >= 20 and strength >= exact:
            found[name] = _alone(column, strength, target, sure=True)
        elif finding := (
            _where_filled(column, strength, target) or _by_placeholder(column, strength, target, witnesses)
        ):
            found[name] = finding
        elif worth_testing(strength, target):
            origin = witnesses.origin(column, strength, {name, *found})
            if is_copy(column, strength, origin, target):
                copies.append((column, origin))
    peers = sum(value >= 0.5 for name, value in scores.items() if name not in found)
    for column, origin in copies:
        # In a table whose columns are all drawn apart, given the class, being detached is nothing special.
        if origin.odd or not target.labels or peers < min(many, 1 + len(columns) / 2):
            found[column.name] = _alone(column, scores[column.name], target, sure=True, reason=COPY)
    rest = [column for column in ranked if column.name not in found]
    sources = [column for column in ranked if column.name in found]
    return [*found.values(), *_remaining(rest, sources, scores, target)]


def _alone(column: Column, strength: float, target: Target, *, sure: bool, reason: str = "") -> Finding:
    evidence = f"{column.name} alone explains {percent(strength)} of {target.column.name}{reason}"
    return Finding([column.name], "single", sure, evidence, strength, column)


def _where_filled(column: Column, strength: float, target: Target) -> Finding | None:
    """A copy of the target with gaps, which hold its score down."""
    rows = ~column.empty
    if rows.all() or strength < rows.mean() / 2:
        return None
    part, known = column.take(rows), target.take(rows)
    if known.effective_size < 40 or _is_identifier(part, known) or (strength := score(part, known)) < 0.99:
        return None
    reason = f" in the {known.size:,} rows where it has a value"
    return _alone(column, strength, target, sure=True, reason=reason)


def _is_identifier(column: Column, target: Target) -> bool:
    """A name for a few rows each. Their sharing a target says that they belong together, and no more."""
    return column.is_category and column.distinct > max(target.size / 20, 2 * len(target.outputs) + 2)


def _as_identifier(column: Column, strength: float, target: Target) -> float:
    """The score of a column that names groups of rows, by text or by whole numbers; otherwise 0."""
    if column.is_category:
        return strength if _is_identifier(column, target) else 0
    if strength < STRONG and 20 < column.distinct <= target.size / 3 and (column.values % 1 == 0).all():
        return score(Column(column.name, column.values, is_category=True), target)
    return 0


def _remaining(
    rest: Sequence[Column], leaks: Sequence[Column], scores: dict[str, float], target: Target
) -> Iterator[Finding]:
    """Columns made from a leak, then those that a person should look at."""
    for place, column in enumerate(rest):
        strength = scores[column.name]
        runner_up = scores[rest[1].name] if len(rest) > 1 else 0
        if (by_group := _as_identifier(column, strength, target)) >= STRONG:
            reason = ", because rows that share it share the target; keep them on one side of a split"
            yield _alone(column, by_group, target, sure=False, reason=reason)
        elif strength >= STRONG and (source := _source(column, leaks, target)):
            yield _alone(column, strength, target, sure=True, reason=f", and it follows {source.name}")
        elif strength >= STRONG:
            reason = "; check that it is known before the target is"
            yield _alone(column, strength, target, sure=False, reason=reason)
        elif place == 0 and not leaks and strength >= max(0.25, 1.5 * runner_up, 20 / target.effective_size):
            reason = f", and the next column only {percent(runner_up)}; check when it becomes known"
            yield _alone(column, strength, target, sure=False, reason=reason)


def _source(column: Column, leaks: Sequence[Column], target: Target) -> Column | None:
    """A leak whose placeholder this column follows, even where the placeholder is wrong about the target."""
    for leak in leaks if target.labels else ():
        usual = _usual_rows(leak)
        for code in np.unique(target.column.values[usual]) if leak.distinct > 10 else ():
            rows = target.column.values == code
            marked = Target(Column(leak.name, usual[rows].astype(float)), ["other", "usual"])
            if marked.effective_size >= 20 and score(column.take(rows), marked) >= STRONG:
                return leak
    return None


def _usual_rows(column: Column) -> Mask:
    group, sizes = column.groups
    usual: Mask = group == sizes.argmax()
    return usual


def _by_gaps(column: Column, target: Target) -> Finding | None:
    if not column.empty.any():
        return None
    mask = Column(f"{column.name} is empty", column.empty.astype(float), is_category=True)
    for side, word in ((~column.empty, "has a value"), (column.empty, "is empty")):
        if pinned := _pinned(side, target, coverage=0.1):
            evidence = f"{column.name} {word} in {side.sum():,} rows, and {pinned[1]}"
            return Finding([column.name], "missingness", True, evidence, pinned[0], mask)
    strength = score(mask, target)
    if strength >= 0.55 and target.effective_size >= 40:
        evidence = f"whether {column.name} is empty explains {percent(strength)} of {target.column.name}"
        return Finding([column.name], "missingness", True, evidence, strength, mask)
    return None


def _by_placeholder(column: Column, strength: float, target: Target, witnesses: Witnesses) -> Finding | None:
    """One value, such as 0, that stands for "did not happen"."""
    usual = _usual_rows(column)
    if strength < 0.05 or usual.mean() < 0.1:
        return None
    value = "its usual value" if column.is_category else f"{column.values[usual][0]:g}"
    is_amount = not column.is_category and column.distinct > 10
    for side, verb in ((~usual, "differs from"), (usual, "is")):
        pinned = _pinned(side, target, coverage=0.9) if is_amount else None
        # Honest columns too can mark a part of one class, but they do so in step with other columns.
        if not pinned and verb != "is" and target.column.distinct == 2:
            mask, pinned = Column(column.name, usual.astype(float)), _pinned(side, target, coverage=0.3)
            if pinned and not witnesses.origin(mask, strength, {column.name}).detached:
                pinned = None
        if pinned:
            evidence = f"{column.name} {verb} {value} in {side.sum():,} rows, and {pinned[1]}"
            return Finding([column.name], "single", True, evidence, pinned[0], column)
    return None


def _pinned(rows: Mask, target: Target, coverage: float) -> tuple[float, str] | None:
    """How surely these rows have one class, or one end of the range, if far beyond chance."""
    count, name = int(rows.sum()), target.column.name
    if count < 8:
        return None
    if target.labels is None:
        ranks = target.column.ranks[rows]
        low, high = np.sort(ranks)[[count // 100, -1 - count // 100]]
        region = (target.column.ranks >= low) & (target.column.ranks <= high)
        if region.mean() > 0.55 or count < max(0.4 * region.sum(), 0.15 * target.size):
            return None
        values = target.column.values[region]
        outcome = f"{name} from {values.min():g} to {values.max():g}"
    else:
        code = np.bincount(target.column.values[rows].astype(int)).argmax()
        region, outcome = target.column.values == code, f"{name} = {target.labels[code]}"
    hits, base = int((region & rows).sum()), region.mean()
    misses = count - hits
    strength = 1 - misses / (count * (1 - base))
    chance = hits * math.log(base) + math.lgamma(count + 1) - math.lgamma(hits + 1) - math.lgamma(misses + 1)
    if strength < 0.95 or hits < coverage * region.sum() or chance > CHANCE:
        return None
    return strength, f"{'all' if not misses else f'{hits:,}'} of them have {outcome}"
