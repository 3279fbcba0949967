"""One organisation's part in a job: its rounds, then the release. It resumes wherever it was stopped."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gradledger.datasets import Registration, registered, require_current
from gradledger.errors import InputError
from gradledger.federation.attendance import Attendance
from gradledger.federation.closing import Closing
from gradledger.federation.committer import Committer
from gradledger.federation.directory import Directory
from gradledger.federation.fetcher import Fetcher, Wanted
from gradledger.federation.gatherer import Gathered, Gatherer
from gradledger.federation.journal import Journal
from gradledger.federation.roles import Algorithm, Excluded, Learner, Node, Outbox
from gradledger.federation.server import TensorServer
from gradledger.federation.store import EVALUATION, INITIAL, Part, Store
from gradledger.federation.view import JobView
from gradledger.records import read_status
from gradledger.releases import Released, save_release
from gradledger.session import Session
from gradledger.tensors.layout import Vector
from gradledger_chaincode.learning.records import (
    MODEL,
    Evaluation,
    JobStatus,
    Manifest,
    Spending,
    release_weights,
)

MIN_PATIENCE_SECONDS = 120
APPROVAL_LAG_SECONDS = 2


@dataclass(frozen=True)
class RoundReport:
    """`weights` is the training state itself, which the next round overwrites."""

    round: int
    weights: Vector
    metrics: dict[str, float]
    spent: Spending | None
    absent: list[str]


class Participant:
    """Use it in a `with` block. `source` is checked against the approved data set's fingerprint."""

    def __init__(self, session: Session, job: str, source: Path | None = None) -> None:
        self._session = session
        self.org = session.org
        self._status = _settled_status(session, job)
        self.spec = self._status.job.spec
        _require_running(self._status, self.org)
        self.rows = {org: approval.rows for org, approval in self._status.approvals.items()}
        self.dataset = Registration(session, self._status.approvals[self.org].dataset)
        require_current(session, self.dataset)
        if source:
            self.dataset.require_match(source)
        terms = registered(session, self.dataset.name)
        if self.spec.privacy is None and not terms.allows_privacy_off:
            raise InputError(
                f"{job} has privacy off, which {self.dataset.name} no longer allows: withdraw from the job, "
                "or run `gradledger data register --allow-privacy-off`"
            )
        started_on = self.dataset.current()
        self._content = started_on.content
        self._store = Store(session.job_dir(job))
        self._directory = Directory(session)
        self._fetcher = Fetcher(session, self._directory, self.spec)
        self.layout = self._fetcher.layout
        self._dataset_version = min(started_on.version, terms.version)
        self._excluded: Excluded = {}

    def __enter__(self) -> Self:
        session = self._session
        self._store.create()
        with ExitStack() as stack:
            try:
                lock = stack.enter_context((self._store.folder / "train.lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"{self.org} is already training {self.spec.name} in another process"
                ) from None
            stack.callback(setattr, session.gateway, "patience", session.gateway.patience)
            session.gateway.patience = max(MIN_PATIENCE_SECONDS, self.spec.deadline_ms / 1000)
            self._view = stack.enter_context(JobView(session.channel, self._status.job))
            self._committer = Committer(session, self._view)
            stack.enter_context(TensorServer(session, self._directory))
            stack.enter_context(self._fetcher)
            self._attendance = Attendance(self._view, self.org)
            self._gatherer = Gatherer(self._view, self._attendance, self._fetcher, self.org)
            stack.callback(self._gatherer.close)
            self._journal = Journal(self._store, self.spec, self.layout, self.org)
            self._view.catch_up()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def rounds(self, algorithm: Algorithm, learner: Learner) -> Iterator[RoundReport]:
        """Train the remaining rounds, then commit the final update."""
        view, spec = self._view, self.spec
        final = view.position(spec.final_slot(self.org))
        node, position = self._resume(learner)
        metrics: dict[str, float] = {}
        while node and position <= final and not view.release:
            ahead = self._neighbours_round_start() if position % spec.phases == 0 else 0
            rejoining, position = ahead > position, max(ahead, position)
            gathered = self._gatherer.gather(position - 1) if position else Gathered()
            if rejoining:
                algorithm.rejoin(node, gathered.inbox)
            node.round, phase, _ = view.slot(position, self.org)
            self._honour_consent(learner)
            if position == final:
                node.weights = algorithm.finish(node, gathered.inbox)
                self._publish(position, node, Outbox(), gathered, learner, {})
                break
            outbox = algorithm.phases[phase](node, gathered.inbox)
            if phase == 0:
                metrics = learner.metrics(node.weights, node.round)
            self._publish(position, node, outbox, gathered, learner, metrics if phase == 0 else {})
            if phase == spec.phases - 1:
                yield RoundReport(
                    node.round, node.weights, metrics, learner.spent(), sorted(self._attendance.absent)
                )
            position += 1
        self._gatherer.free()

    def release(self, learner: Learner) -> Released:
        """Co-sign the release, publish our evaluation of it, and stay until the others have it too."""
        if self.org not in self._view.finals and not self._view.release:
            raise RuntimeError("run all of rounds() before release()")
        weights = release_weights(self.spec, self._status.approvals)
        closing = Closing(
            self.org, weights, self._view, self._attendance, self._fetcher, self._committer, self._store
        )
        release, model = closing.agree()
        if self._view.cosignatures[self.org].release == release:
            self._evaluate(learner, release.model, model)
        released = save_release(self._session, self.spec, release, model)
        self._store.tidy()
        closing.linger()
        return released

    def _resume(self, learner: Learner) -> tuple[Node | None, int]:
        """The state to go on from, and the position of our next update."""
        view, saved = self._view, self._journal.last()
        if saved:
            self._committer.commit_update(saved.manifest)
        position = view.position(saved.manifest.slot) if saved else -1
        manifest = saved.manifest if saved else None
        if (committed := view.update(self.org, view.latest[self.org])) and view.latest[self.org] > position:
            # The store is older than the ledger, as after a restore. The ledger knows what was spent.
            manifest = committed.manifest
            position = manifest.round * self.spec.phases - 1  # The rest of that round is lost.
        if manifest:
            learner.restore(saved.checkpoint if saved else None, manifest.spent)
        if saved:
            return saved.node, position + 1
        return None if view.release else Node(0, self.layout.vector(self._initial()).copy()), position + 1

    def _initial(self) -> memoryview:
        creator, wanted = self._status.job.creator, Wanted(INITIAL, self.spec.initial)
        what = f"the initial weights from {creator}"
        payload = self._fetcher.obtain(wanted, what, first=creator, seconds=self._attendance.deadline)
        self._store.put(INITIAL, {MODEL: Part([payload], self.spec.initial)})
        return payload

    def _neighbours_round_start(self) -> int:
        """Where the slowest neighbour's round began. It passes us only if all have stopped waiting for us."""
        present = set(self.spec.graph[self.org]) - self._attendance.absent
        slowest = min((self._view.latest[org] for org in present), default=0)
        return slowest - slowest % self.spec.phases

    def _honour_consent(self, learner: Learner) -> None:
        current = self.dataset.current()
        # A version with other content is not the one that this run loaded.
        if current.version != self._dataset_version and current.content == self._content:
            # The admin stores a version before committing it, and a manifest names only committed ones.
            self._dataset_version = min(current.version, registered(self._session, self.dataset.name).version)
        if current.excluded != self._excluded:
            learner.exclude(current.excluded)
            self._excluded = current.excluded

    def _publish(
        self,
        position: int,
        node: Node,
        outbox: Outbox,
        inputs: Gathered,
        learner: Learner,
        metrics: dict[str, float],
    ) -> None:
        view = self._view
        slot, previous = view.slot(position, self.org), view.latest[self.org]
        if outbox.model is None and not outbox.gradients:
            outbox = Outbox(node.weights)
        sent = self._journal.encode(outbox, learner)
        manifest = Manifest(
            job=self.spec.name,
            spec=self.spec.digest,
            round=slot.round,
            phase=slot.phase,
            org=self.org,
            dataset_version=self._dataset_version,
            tensors={name: part.digest for name, part in sent.items()},
            parents=(*([str(view.slot(previous, self.org))] if previous >= 0 else []), *inputs.parents),
            rejected=tuple(inputs.rejected),
            metrics=metrics,
            spent=learner.spent(),
        )
        self._journal.write(manifest, sent, outbox, node, learner)
        self._committer.commit_update(manifest)

    def _evaluate(self, learner: Learner, digest: str, model: memoryview) -> None:
        """Stored first, so that a crash cannot lead to a second draw of noise."""
        if self.org in self._view.evaluated:
            return
        evaluation = None
        with suppress(FileNotFoundError), self._store.open(EVALUATION) as entry:
            evaluation = Evaluation.from_bytes(entry.record)
        self._honour_consent(learner)
        if not evaluation and (metrics := learner.evaluate(model)) is not None:
            evaluation = Evaluation(job=self.spec.name, model=digest, metrics=metrics, spent=learner.spent())
            self._store.put(EVALUATION, {}, evaluation.model_dump_json())
        if evaluation:
            self._committer.commit("publish_evaluation", evaluation, lambda: self.org in self._view.evaluated)


def _settled_status(session: Session, job: str) -> JobStatus:
    """Our peer may be a moment behind the one that committed the last approval."""
    deadline = time.monotonic() + APPROVAL_LAG_SECONDS
    while (status := read_status(session, job)).state == "pending" and time.monotonic() < deadline:
        time.sleep(0.1)
    return status


def _require_running(status: JobStatus, org: str) -> None:
    spec = status.job.spec
    if org not in spec.graph:
        raise InputError(f"{org} is not a participant of {spec.name}")
    if org in status.withdrawals:
        raise InputError(f"{org} has withdrawn from {spec.name}")
    if status.state == "abandoned":
        raise InputError(f"{spec.name} is abandoned: {', '.join(status.withdrawals)} withdrew")
    if status.state == "pending":
        waiting = ", ".join(other for other in spec.participants if other not in status.approvals)
        raise InputError(f"{spec.name} has not started: it awaits `gradledger job approve` by {waiting}")
