"""What a simulation found, as JSON, as text and as a plot."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

Curves = dict[int, dict[str, float]]  # Test scores by round, then by organisation.


@dataclass(frozen=True)
class Outcome:
    """`accuracy` has `federated`, `alone` and `pooled`; for a regression they are R², as `metric` says."""

    job: str
    metric: str
    accuracy: dict[str, float]
    epsilon: float | None
    delta: float | None
    privacy_unit: str | None
    rounds: int
    transactions: int
    audit_ok: bool
    findings: list[str]
    dir: Path
    export: Path
    model: Path
    plot: Path

    def to_json(self) -> dict[str, Any]:
        return {
            name: str(value) if isinstance(value, Path) else value for name, value in asdict(self).items()
        }

    def __str__(self) -> str:
        spent = "privacy off"
        if self.privacy_unit:
            spent = f"epsilon {self.epsilon:.2f} per {self.privacy_unit}, delta {self.delta:g}"
        lines = [
            f"Test {self.metric} after {self.rounds} rounds",
            f"  federated  {self.accuracy['federated']:.3f}  ({spent})",
            f"  alone      {self.accuracy['alone']:.3f}  (no noise; the organisations' mean)",
            f"  pooled     {self.accuracy['pooled']:.3f}  (no noise; all rows in one place)",
            f"Audit {'passed' if self.audit_ok else 'FAILED'}: {self.transactions} transactions",
            *(f"  {finding}" for finding in self.findings),
            f"Model   {self.model}",
            f"Plot    {self.plot}",
            f"Export  {self.export}",
            f"Next    gradledger explore {self.export}",
        ]
        return "\n".join(lines)


def plot_rounds(outcome: Outcome, curves: Curves) -> None:
    from gradledger.pages.figures import drawing, save_figure

    with drawing(7, 3.6) as figure:
        axes = figure.subplots()
        for org in sorted({org for scores in curves.values() for org in scores}):
            rounds = sorted(round for round, scores in curves.items() if org in scores)
            axes.plot(rounds, [curves[round][org] for round in rounds], linewidth=1.2, label=org)
        for name, style in ("pooled", "--"), ("alone", ":"):
            axes.axhline(outcome.accuracy[name], color="#555555", linestyle=style, linewidth=1, label=name)
        axes.plot(outcome.rounds, outcome.accuracy["federated"], "k*", markersize=9, label="release")
        axes.set(title=outcome.job, xlabel="round", ylabel=f"test {outcome.metric}")
        figure.legend(loc="outside right upper")
        save_figure(figure, outcome.plot)
