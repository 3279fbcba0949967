"""What a leak check reports."""

from dataclasses import dataclass
from typing import Literal

from gradledger_analytics.leakage.data import Column

Kind = Literal[
    "single",
    "missingness",
    "formula",
    "interaction",
    "declared",
    "duplicates",
    "near-copies",
    "group",
    "scaling",
]


@dataclass(frozen=True)
class Finding:
    columns: list[str]
    kind: Kind
    sure: bool
    evidence: str
    strength: float | None = (
        None  # From 0 to 1, for the mixture. None for a fact that was counted or declared.
    )
    shown: Column | None = None  # What to plot against the target.


def percent(share: float) -> str:
    """Never rounded up to 100%."""
    return "100%" if share > 1 - 1e-9 else f"{min(share, 0.999):.1%}" if share > 0.99 else f"{share:.0%}"
