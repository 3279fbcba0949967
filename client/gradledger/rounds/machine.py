"""One organisation's rounds, as a state machine with no disk, socket, thread or clock.

Its driver feeds it what neighbours push and what the ledger commits, and keeps to this order:

1. Open. `resume` says where to go on. Nothing leaves until this run's first batch is committed. A run
   that cannot prove its journal whole gives up the last lead: it skips those rounds, and counts their
   privacy as spent. So no slot is ever signed twice, and no draw is forgotten.
2. Step. `next_step` hands out a position once each neighbour has sent the one before, or is absent.
3. Claim. The update that `draft` describes may leave only when `claim` says that the committed lead covers
   it. While the ledger is down the lead does not move, so the rounds stop there.
4. Note. The driver writes it to the journal, durably, then raises the watermark, and calls `noted`.
5. Push. Only now do its tensors and its signed manifest leave.
6. Follow. The `backlog` commits our manifests in order, in batches. A neighbour's manifest that we used and
   that it does not commit is one of our `debts`, which we commit for it. So is the second face of a slot.
7. Close. Once all have agreed to stop early, the next round's first step is the final update instead.
   A member that has no round left in which to catch up takes another's final update for its own.
   We co-sign only once the backlog and the debts are empty.

A final update, like every update of a format-1 job, is not pushed: it is noted and committed, and then
fetched. Nobody is given up on until a commit of our own has shown that the ledger works.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gradledger.errors import GradledgerError
from gradledger.rounds.attendance import Attendance
from gradledger.rounds.backlog import Backlog, Forecast
from gradledger.rounds.debts import Debts
from gradledger.rounds.resuming import Resumption, resume
from gradledger.rounds.updates import Known
from gradledger.rounds.view import Block, Final, JobView
from gradledger_chaincode.learning import keys
from gradledger_chaincode.learning.batches import Head, Link, SignedBatch
from gradledger_chaincode.learning.formats import rules_of
from gradledger_chaincode.learning.keys import Slot
from gradledger_chaincode.learning.records import CoSignature, Manifest, Spending, Stop, Update, agreed_stop
from gradledger_chaincode.learning.spec import JobSpec, sha256_of

# Rounds for which an organisation keeps its tensors under the default retention.
RECENT_ROUNDS = 3
# A commit that takes this long, and half of the job's deadline, was an outage and counts against nobody.
OUTAGE_SECONDS = 2.0


class Step(NamedTuple):
    """`inputs` are the neighbours' updates of the position before. `rejoining` follows missed rounds."""

    position: int
    inputs: list[Known]
    rejoining: bool


class Machine:
    def __init__(self, spec: JobSpec, org: str, now: float) -> None:
        self.spec, self.org = spec, org
        self.view = JobView(spec)
        self.attendance = Attendance(spec, org, now)
        self.debts = Debts(spec)
        self.backlog: Backlog | None = None  # None in a job of format 1.
        self.final = spec.position(spec.final_slot(org))
        self._neighbours = sorted(spec.graph[org])
        self._heard: dict[str, dict[int, Known]] = {other: {} for other in self._neighbours}
        self._two_faced: set[str] = set()
        self._committed: Known | None = None
        self._position = 0
        self._previous: Link | None = None
        self._rejoining = False
        self._stop_after: int | None = None

    @property
    def committed_position(self) -> int:
        return self._committed.position if self._committed else -1

    @property
    def has_ended(self) -> bool:
        return self._position > self.final or self.view.release is not None

    @property
    def has_inputs(self) -> bool:
        """Whether each neighbour has sent what our next update needs, or is absent."""
        return self.attendance.have_reached(self._neighbours, self._position - 1)

    def is_pushed(self, position: int) -> bool:
        return self.spec.format > 1 and position < self.final

    def resume(self, journal: Iterable[Known], watermark: str | None, checkpoint: int) -> Resumption:
        """`checkpoint` is the position of the training state that the driver has restored."""
        start = resume(self.spec, journal, self._committed, self.view.heads.get(self.org), watermark)
        self._position, self._previous = start.position, start.previous
        self._rejoining = checkpoint < start.position - 1
        self.backlog = None  # One whose first batch lost its number to an earlier run's would never settle.
        # Only a restored ledger lacks a key that we once checked, and then only its owner can commit these.
        self.debts.settle(update.digest for update in self.debts.updates if not self.is_certified(update))
        return start

    def open(self, start: Resumption, signer: str, forecast: Forecast) -> Backlog:
        self.backlog = Backlog(self.spec, self.org, signer, self.view.heads.get(self.org), start, forecast)
        return self.backlog

    def is_certified(self, update: Known) -> bool:
        return update.pushed is not None and (update.manifest.org, update.pushed.signer) in self.view.signers

    def next_step(self, now: float) -> Step | None:
        if self.org in self.attendance.withdrawn:
            raise GradledgerError(f"{self.org} has withdrawn from {self.spec.name}")
        self.attendance.require_quorum()
        if self._position % self.spec.phases == 0 and (ahead := self._neighbours_round()) > self._position:
            self._position, self._rejoining = ahead, True
        self.attendance.advance(self.org, self._position - 1, now)
        if not self.has_inputs:
            return None
        present = (org for org in self._neighbours if org not in self.attendance.withdrawn)
        inputs = [update for org in present if (update := self._heard[org].get(self._position - 1))]
        for update in inputs:
            self.debts.owe(update, now)
        rounds_done, phase = divmod(self._position, self.spec.phases)
        if phase == 0 and self._stop_after is not None and rounds_done >= self._stop_after:
            self._position = self.final
        return Step(self._position, inputs, self._rejoining and phase == 0)

    def draft(self, used: Sequence[Known], **fields: Any) -> Known:
        """Our next update, which was made from the neighbours' updates `used`."""
        spec, slot = self.spec, self.spec.slot(self._position, self.org)
        parents = {self._previous.slot: self._previous.digest} if self._previous else {}
        parents |= {str(update.manifest.slot): update.digest for update in used}
        manifest = Manifest(
            format=spec.format,
            job=spec.name,
            spec=spec.digest,
            **slot._asdict(),
            parents=tuple(parents),
            parent_digests=tuple(parents.values()),
            **fields,
        )
        return Known.of(spec, rules_of(spec.format).encode(manifest), manifest)

    def claim(self, spent: Spending | None, now: float) -> bool:
        assert self.backlog
        return self.backlog.claim(self.spec.slot(self._position, self.org).round, spent, now)

    def noted(self, update: Known, now: float) -> None:
        self._position, self._previous, self._rejoining = update.position + 1, update.link, False
        self.attendance.advance(self.org, update.position, now)
        if self.backlog and self.is_pushed(update.position):
            self.backlog.add(update)

    def heard(self, update: Known, now: float) -> None:
        """A neighbour's update: from the ledger, or from a push whose signature and terms are checked."""
        org, heard = update.manifest.org, self._heard[update.manifest.org]
        first = heard.get(update.position)
        if first and first.digest != update.digest and org not in self._two_faced:
            self._two_faced.add(org)  # One proof is enough, and a liar must not fill our memory.
            for face in first, update:
                self.debts.owe(face, now)
            self.debts.passed_by(org, update.position)
        if not first or not update.pushed:
            heard[update.position] = update
        if len(heard) > RECENT_ROUNDS * self.spec.phases:
            del heard[min(heard)]
        self.attendance.advance(org, update.position, now)

    def commit_took(self, seconds: float, now: float) -> None:
        if seconds > max(OUTAGE_SECONDS, self.attendance.deadline / 2):
            self.attendance.restart_deadlines(now)
            self.debts.restart_patience(now)

    def give_up_on_overdue(self, now: float) -> None:
        for org in self.attendance.overdue(now):
            self.attendance.give_up_on(org, now)

    def apply(self, key: keys.Key, value: bytes, block: Block, now: float) -> None:
        """A valid write to one of this job's keys."""
        org = key.parts.get("org", "")
        match key.kind:
            case "update":
                self._apply_update(key.slot, value, block, now)
            case "batch":
                self._apply_batch(key.slot, value, now)
            case "head":
                self.view.heads[org] = head = Head.from_bytes(value)
                self.view.signers.add((org, head.signer))
                if org == self.org and self.backlog:
                    reached = self.spec.position(Slot.parse(head.last.slot)) if head.last else -1
                    self.backlog.committed(head, reached, now)
            case "witness":
                self.debts.settle([key.parts["digest"]])
            case "cosignature":
                self.view.add_cosignature(org, CoSignature.from_bytes(value))
            case "withdrawal":
                self.attendance.withdrawn.add(org)
                self.debts.passed_by(org, self.final)
                self._count_stops()
            case "stop":
                self.view.stops[org] = Stop.from_bytes(value)
                self._count_stops()
            case "evaluation":
                self.view.evaluated.add(org)

    def _count_stops(self) -> None:
        self._stop_after = agreed_stop(self.spec, self.view.stops, self.attendance.withdrawn)

    def _apply_update(self, slot: Slot, value: bytes, block: Block, now: float) -> None:
        position = self.spec.position(slot)
        if position == self.final:
            self.view.finals[slot.org] = Final(Update.from_bytes(value).manifest, block)
            self.debts.passed_by(slot.org, position)
        if slot.org == self.org or slot.org in self._heard:
            self._take_committed(slot.org, [Update.from_bytes(value).signed.encode()], now)
        self.attendance.advance(slot.org, position, now)

    def _apply_batch(self, last: Slot, value: bytes, now: float) -> None:
        batch = SignedBatch.from_bytes(value).batch
        given_up = self.spec.position(Slot(batch.resumes, 0, last.org)) - 1
        reached = max(self.spec.position(last), given_up)
        if last.org == self.org or last.org in self._heard:
            self._take_committed(last.org, batch.texts, now)
            self.debts.passed_by(last.org, self.spec.position(last) if batch.texts else given_up)
        self.attendance.advance(last.org, reached, now)

    def _take_committed(self, org: str, texts: Sequence[bytes], now: float) -> None:
        if org == self.org:
            if texts and (last := Known.of(self.spec, texts[-1])).position > self.committed_position:
                self._committed = last
            return
        digests = set(map(sha256_of, texts))
        self.debts.settle(digests)
        # A push of one of these that is at hand needs no witness.
        heard = self._heard[org]
        heard |= {at: known._replace(pushed=None) for at, known in heard.items() if known.digest in digests}
        for text in texts[-RECENT_ROUNDS * self.spec.phases :]:
            self.heard(Known.of(self.spec, text), now)

    def _neighbours_round(self) -> int:
        """Where the slowest neighbour's round began. It passes us only if all have stopped waiting for us."""
        absent = self.attendance.absent
        slowest = min((self._latest(org) for org in self._neighbours if org not in absent), default=0)
        return slowest - slowest % self.spec.phases

    def _latest(self, org: str) -> int:
        """After an early stop, a final update stands for the one that its sender would have made next."""
        heard = self._heard[org]
        if self._stop_after is not None and self.final in heard:
            return max(heard.keys() - {self.final}, default=-1) + 1
        return max(heard, default=0)
