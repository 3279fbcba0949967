"""The checks of learning records. docs/audit.md lists them under the same numbers.

10. The contract, run again on each valid transaction, accepts it and makes the same writes.
11. Each update names a version of its sender's approved data set that was registered by then.
12. Each co-signature names the block that holds the last of its final updates, and that block's hash.
13. The privacy spending that an organisation states never falls.
14. Each file in `objects/` matches the digest in its name.
15. A released job's tensors are there, unless the export says that they were withheld from it.
16. The release is, bit for bit, what the release rule makes of the final updates that it lists.
"""

from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

from gradledger.audit.learning_objects import Objects, TensorVerdict, relied_on
from gradledger.audit.learning_rerun import ReplayedState, claimed_writes, objection, touches_contract
from gradledger.audit.learning_summary import JobSummary, summarise
from gradledger.audit.learning_trail import Commit, Trail
from gradledger.audit.report import Report
from gradledger_chaincode.learning import keys
from gradledger_chaincode.learning.reads import read_status
from gradledger_chaincode.learning.records import Approval, CoSignature, Evaluation, Job, Manifest, Update
from gradledger_gateway.blocks import header_hash
from gradledger_gateway.rwsets import Version
from gradledger_network.validation.config import ChannelConfig
from gradledger_network.validation.envelopes import VALID
from gradledger_network.validation.state import MemoryState
from gradledger_network.validation.validator import ValidatedBlock


class LearningRules:
    """The audit's `Rules` for the `learning` chaincode. After `finish`, `jobs` holds what they found."""

    def __init__(self, objects: Path) -> None:
        self.objects = objects
        self.trails: dict[str, Trail] = {}
        self.jobs: dict[str, JobSummary] = {}
        # Anyone may call a chaincode `learning`. It is ours once a write is exactly the contract's.
        self._recognised = False
        self._objections: list[tuple[Version, str]] = []
        self._forged_keys: set[str] = set()
        self._approved_data: dict[tuple[str, str], str] = {}
        self._hashes_of_finals: dict[int, str] = {}

    def check_block(
        self, block: ValidatedBlock, state: MemoryState, config: ChannelConfig, report: Report
    ) -> None:
        replayed = ReplayedState(state)
        for position, transaction in enumerate(block.examined):
            if block.codes[position] != VALID or not touches_contract(transaction):
                continue
            writes = claimed_writes(transaction)
            if problem := objection(transaction, block.transactions[position], replayed):
                self._objections.append(((block.number, position), problem))
                self._forged_keys.update(writes)
            else:
                for key, value in writes.items():
                    self._recognised = True
                    if value:
                        self._take(key, value, block, position, replayed, report)
            replayed.earlier.update(writes)

    def _take(
        self,
        key: str,
        value: bytes,
        block: ValidatedBlock,
        position: int,
        state: ReplayedState,
        report: Report,
    ) -> None:
        """Follow a record that the contract made."""
        place = block.number, position
        kind, name, *rest = key.split("/")
        if kind == "job":
            self.trails[name] = Trail(Job.from_bytes(value).spec)
        trail = self.trails.get(name)
        if trail is None or not rest or rest[-1] not in trail.parts:
            return
        org = rest[-1]
        if kind == "update":
            manifest = Update.from_bytes(value).manifest
            trail.add_update(manifest, place)
            self._check_dataset(manifest, state, place, report)
            if manifest.round > trail.spec.rounds:
                self._hashes_of_finals[block.number] = header_hash(block.block.header).hex()
        elif kind == "approval":
            self._approved_data[name, org] = Approval.from_bytes(value).dataset
        elif kind == "cosignature":
            cosignature = CoSignature.from_bytes(value)
            trail.add_rejections(org, cosignature.rejected)
            self._check_named_block(org, cosignature, place, report)
        elif kind == "evaluation":
            trail.parts[org].evaluation = Commit.of(place, Evaluation.from_bytes(value).spent)

    def _check_dataset(
        self, manifest: Manifest, state: ReplayedState, place: Version, report: Report
    ) -> None:
        """Check 11."""
        org, version = manifest.org, manifest.dataset_version
        name = self._approved_data.get((manifest.job, org), "")
        if not state.get(keys.dataset(org, name, version)):
            message = f"{org}'s update names version {version} of its data set, which is not registered"
            report.fail(11, message, block=place[0], position=place[1])

    def _check_named_block(self, org: str, signed: CoSignature, place: Version, report: Report) -> None:
        """Check 12."""
        trail, release = self.trails[signed.job], signed.release
        step = trail.spec.rounds + 1, 0
        finals = (part.updates.get(step) for owner, part in trail.parts.items() if owner in release.finals)
        last = max((final.block for final in finals if final), default=None)
        if release.block != last:
            message = (
                f"{org}'s co-signature names block {release.block}, but its last final update is in {last}"
            )
        elif release.block_hash != self._hashes_of_finals[release.block]:
            message = f"{org} co-signed another hash for block {last}, so it may have seen a fork"
        else:
            return
        report.fail(12, message, block=place[0], position=place[1])

    def finish(self, state: MemoryState, report: Report) -> None:
        """It may be called again after more blocks, with a report that it has not finished."""
        if not self._recognised:
            if self._objections:
                report.unchecked.append(
                    f"the meaning of {len(self._objections):,} transactions of `learning`, "
                    "which is not gradledger's chaincode here"
                )
            return
        for (block, position), problem in self._objections:
            report.fail(10, problem, block=block, position=position)
        self.jobs = self._check_jobs(ReplayedState(state), report)
        report.sections["jobs"] = [asdict(job) for job in self.jobs.values()]
        report.notes += [line for job in self.jobs.values() for line in job.lines()]

    def _check_jobs(self, state: ReplayedState, report: Report) -> dict[str, JobSummary]:
        # Check 10 has reported these keys. They may hold anything, so the rest goes on without them.
        state.earlier = dict.fromkeys(self._forged_keys)
        statuses = {name: read_status(state, name) for name in self.trails if state.get(keys.job(name))}
        needs = {name: relied_on(status, state) for name, status in statuses.items()}
        objects = Objects(self.objects, needs.values(), report)
        jobs = {}
        for name, status in statuses.items():
            trail, tensors = self.trails[name], TensorVerdict()
            _check_spending(trail, report)
            if status.release:
                objects.check_release(status, needs[name], tensors)
            tensors.per_round = objects.check_rounds(status, trail, state)
            jobs[name] = summarise(status, trail, tensors, state)
        return jobs


def _check_spending(trail: Trail, report: Report) -> None:
    """Check 13."""
    for org, part in trail.parts.items():
        for before, after in pairwise(part.in_order()):
            if after.steps < before.steps or after.epsilon_e6 < before.epsilon_e6:
                message = (
                    f"{org}'s privacy spending in {trail.spec.name} is less than in block {before.block}"
                )
                report.fail(13, message, block=after.block, position=after.position)
