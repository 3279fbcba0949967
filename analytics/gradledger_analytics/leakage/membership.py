"""The `leak.membership` query: whether a model's loss on a row shows that it was trained on that row."""

from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from gradledger_analytics.arrays import Floats, standardised
from gradledger_analytics.errors import InputError
from gradledger_analytics.leakage.data import MIN_ROWS
from gradledger_analytics.leakage.mixture import fit_mixture

FALSE_POSITIVES = 0.01
LEAKY_AUC = 0.55
CURVE_POINTS = 200


def membership(*, members: pl.DataFrame, others: pl.DataFrame) -> dict[str, Any]:
    """Each table has one column, `loss`. The attack calls a row a member if its loss is low."""
    inside, outside = (_losses(table) for table in (members, others))
    # Each row's share of the other group that it beats: their mean is the AUC, their spread its error.
    wins = 1 - _share_below(inside, outside)
    defeats = _share_below(outside, inside)
    auc = wins.mean()
    margin = 1.96 * np.sqrt(wins.var() / len(wins) + defeats.var() / len(defeats))
    caught = np.mean(inside < outside[int(FALSE_POSITIVES * len(outside))])

    # Losses span many orders of magnitude. A deviation of 2 leaves room for two components of deviation 1.
    points = 2 * standardised(-np.log(np.maximum(np.r_[inside, outside], 1e-12))[:, None])[:, 0]
    confident = fit_mixture(points[:: 1 + len(points) // 20_000]).in_high(points)
    thresholds = np.unique(np.quantile(np.r_[inside, outside], np.linspace(0, 1, CURVE_POINTS) ** 2))
    finding = {
        "columns": [],
        "kind": "membership",
        "probability": round(NormalDist().cdf((auc - 0.5) / max(margin / 1.96, 1e-9)), 4),
        "score": round(auc, 4),
        "evidence": f"a member's loss is below a non-member's {auc:.0%} of the time, and a threshold that "
        f"wrongly names {FALSE_POSITIVES:.0%} of non-members finds {caught:.1%} of members",
    }
    sure = auc - margin > LEAKY_AUC
    return {
        "members": len(inside),
        "non_members": len(outside),
        "auc": round(auc, 4),
        "auc_interval": np.clip([auc - margin, auc + margin], 0, 1).round(4),
        "true_positives_at_1_percent": round(caught, 4),
        "in_low_loss_group": {
            "members": round(confident[: len(inside)].mean(), 4),
            "non_members": round(confident[len(inside) :].mean(), 4),
        },
        "curve": {
            name: np.r_[0, np.searchsorted(losses, thresholds, "right") / len(losses)].round(4)
            for name, losses in (("false_positives", outside), ("true_positives", inside))
        },
        "leaks": [finding] if sure else [],
        "review": [finding] if not sure and auc - margin > 0.5 else [],
    }


def _losses(table: pl.DataFrame) -> Floats:
    if table.columns != ["loss"] or not table["loss"].dtype.is_numeric():
        raise InputError("give each table one column of numbers, named 'loss'")
    losses = np.sort(table["loss"].to_numpy().astype(float))
    if len(losses) < MIN_ROWS or not np.isfinite(losses).all():
        raise InputError(f"membership takes finite losses of {MIN_ROWS} members and {MIN_ROWS} non-members")
    return losses


def _share_below(values: Floats, ordered: Floats) -> Floats:
    """For each value, the share of `ordered` below it, with ties counting half."""
    places = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return places / (2 * len(ordered))
