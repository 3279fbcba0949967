"""How a running job is getting on. Blocks hold no trusted time, so these are their senders' clocks."""

from typing import NamedTuple

from gradledger.audit.jobs.summary import JobSummary
from gradledger.audit.jobs.trail import Part
from gradledger.explorer.index import AuditedLedger
from gradledger_chaincode.learning import keys

RATE_SECONDS = 30  # The rate is that of the last so many.
# An organisation is late once it has been silent for both of these.
LATE_SECONDS, LATE_ROUNDS = 15, 3


class MemberProgress(NamedTuple):
    org: str
    state: str
    round: int
    seen: int  # when it last committed an update, or else when the job could start
    ahead: int  # the most rounds that it may have run beyond the ledger


class Progress(NamedTuple):
    round: int
    rate: float | None  # rounds a second
    seconds_left: float | None
    seen: int
    stalled: bool
    members: list[MemberProgress]


def progress_of(ledger: AuditedLedger, job: JobSummary) -> Progress | None:
    """None unless the job is running on a live ledger."""
    if not ledger.live or job.state != "running":
        return None
    trail, blocks, state = ledger.learning.trails[job.name], ledger.index.blocks, ledger.index.state
    approvals = (state.get(keys.CHAINCODE, "", keys.approval(job.name, org)) for org in trail.parts)
    started = max((entry.version[0] for entry in approvals if entry), default=0)
    rate = _rate(ledger, max(trail.parts.values(), key=lambda part: next(reversed(part.updates), (0, 0))))
    patience = max(LATE_SECONDS, LATE_ROUNDS / rate if rate else 0)
    members = []
    for org, part in trail.parts.items():
        own = (
            (step, commit) for step, commit in reversed(part.updates.items()) if step not in part.witnessed
        )
        round, block = next(((step[0], commit.block) for step, commit in own), (0, started))
        seen, ahead = blocks[block].seconds, 0
        if trail.has_final(org):
            word = "finished"
        elif job.organisations[org].withdrew:
            word = "withdrew"
        elif not job.organisations[org].approved:
            word = "has not approved"
        else:
            word = "late" if ledger.as_of - seen > patience else "training" if round else "starting"
            ahead = max(0, min(part.lead.round, job.rounds) - round) if part.lead else 0
        members.append(MemberProgress(org, word, min(round, job.rounds), seen, ahead))
    seen = max(member.seen for member in members)
    # All may be waiting out the deadline for one that is gone.
    stalled = ledger.as_of - seen > patience + trail.spec.deadline_ms / 1000
    rate = None if stalled else rate
    left = (job.rounds - trail.last_round) / rate if rate and not trail.spared else None
    return Progress(trail.last_round, rate, left, seen, stalled, members)


def _rate(ledger: AuditedLedger, part: Part) -> float | None:
    """A batch commits many rounds at once, so only the last round of each second counts."""
    reached: dict[int, int] = {}
    for (round, _), commit in reversed(part.updates.items()):
        seconds = ledger.index.blocks[commit.block].seconds
        reached.setdefault(seconds, round)
        newest = next(iter(reached))
        if newest - seconds >= RATE_SECONDS and round < reached[newest]:
            break
    if not reached:
        return None
    first, last = min(reached), max(reached)
    return (reached[last] - reached[first]) / (last - first) if reached[last] > reached[first] else None


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(0, seconds):.0f} s"
