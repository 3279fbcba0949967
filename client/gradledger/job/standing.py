"""Where jobs stand. Plain JSON, since `job status` must start quickly."""

import json
from bisect import bisect_left
from typing import Any

from gradledger import ledger
from gradledger.session import Session
from gradledger_chaincode.learning import keys


def status(session: Session, job: str) -> dict[str, Any]:
    """`state` is `pending`, `running`, `released` or `abandoned`. `round` is the last that has an update."""
    contract = session.contract(keys.CHAINCODE)
    standing: dict[str, Any] = json.loads(contract.evaluate("job_status", job))
    record = standing.pop("job")
    spec = record["spec"]

    def none_from(round: int) -> bool:
        start = keys.update(job, keys.Slot(round, 0, ""))
        return not json.loads(contract.evaluate("scan", keys.update(job, ""), start, "1"))["items"]

    reached = {"pending": 0, "released": spec["rounds"]}.get(standing["state"])
    return {
        "name": job,
        **standing,
        "round": bisect_left(range(1, spec["rounds"] + 1), True, key=none_from)
        if reached is None
        else reached,
        "rounds": spec["rounds"],
        "participants": sorted(spec["graph"]),
        "creator": record["creator"],
        "evaluation": _pooled_metrics(standing["evaluations"]),
        "spec": spec,
    }


def list_jobs(session: Session) -> list[dict[str, Any]]:
    fields = ("name", "state", "round", "rounds", "participants")
    statuses = (status(session, row["job"]) for row in ledger.query(session, "job"))
    return [{field: item[field] for field in fields} for item in statuses]


def _pooled_metrics(evaluations: dict[str, Any]) -> dict[str, float]:
    """Each metric's mean over the organisations that published it."""
    values: dict[str, list[float]] = {}
    for evaluation in evaluations.values():
        for name, value in evaluation["metrics"].items():
            values.setdefault(name, []).append(value)
    return {name: sum(item / len(items) for item in items) for name, items in values.items()}
