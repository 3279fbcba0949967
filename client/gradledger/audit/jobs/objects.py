"""Checks 14 to 16, and 20: an export's tensors against the ledger. Files are mapped, never loaded whole."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from gradledger.audit.jobs.sums import Rederivation
from gradledger.audit.jobs.trail import Trail
from gradledger.audit.report import Finding, Report
from gradledger.errors import GradledgerError
from gradledger.export import MARKER, PARTIAL, WITHHELD
from gradledger.tensors.bounded_mean import make_release
from gradledger.tensors.digests import OBJECT_NAME, Buffer, digest_of, digest_of_file, object_name
from gradledger.tensors.layout import BadTensors, Layout
from gradledger.terms.runnable import PHASES, SECURE_SUM
from gradledger_chaincode.contract import State
from gradledger_chaincode.learning import keys, listing
from gradledger_chaincode.learning.reads import read
from gradledger_chaincode.learning.records import MODEL, JobStatus, Manifest, Update, release_weights
from gradledger_chaincode.learning.spec import JobSpec


@dataclass
class TensorVerdict:
    release: Literal["recomputed", "failed", "unchecked"] = "unchecked"
    in_mean: list[str] | None = None
    per_round: Counter[str] = field(default_factory=Counter)  # by what became of each
    damaged: set[str] = field(default_factory=set)  # the names of such per-round tensors
    sums: int | None = None  # of a `secure-sum` job, where they were made again


def relied_on(status: JobStatus, state: State) -> dict[str, str]:
    """The digests that a job's verdict needs, by what each is."""
    spec = status.job.spec
    digests = {"initial weights": spec.initial}
    if status.release:
        for org in status.release.finals:
            if update := read(state, keys.update(spec.name, spec.final_slot(org)), Update):
                digests[_final_of(org)] = update.manifest.tensors[MODEL]
        digests["release"] = status.release.model
    return digests


def _final_of(org: str) -> str:
    return f"final update of {org}"


def _round_manifests(spec: JobSpec, state: State) -> Iterator[Manifest]:
    first, end = keys.update(spec.name, ""), keys.update(spec.name, spec.final_slot(""))
    if spec.format == 1:
        return (Update.from_bytes(value).manifest for _, value in state.range(first, end))
    return (Manifest.from_bytes(listed.signed) for listed in listing.between(state, first, end))


class Objects:
    """The `objects/` folder, given what every job relies on."""

    def __init__(
        self, folder: Path, needs: Iterable[dict[str, str]], report: Report, allow_withheld: bool
    ) -> None:
        self.folder, self.report, self.allow_withheld = folder, report, allow_withheld
        self.blocks_only = not (folder.exists() or folder.with_name(MARKER).exists())
        names = {path.name for path in folder.glob("[!.]*") if path.suffix not in (WITHHELD, PARTIAL)}
        self.present = set(filter(OBJECT_NAME.fullmatch, names))
        # No verdict rests on any other file, such as one that a file browser left.
        report.unchecked += [
            f"{f'objects/{name}'!r}, which is not named as a tensor is"
            for name in sorted(names - self.present)
        ]
        self._damage: dict[str, Finding] = {}
        self.intact = {name for name in sorted(self.present) if self._matches_name(name)}
        self.unclaimed = self.present - {object_name(digest) for need in needs for digest in need.values()}
        self.has_round_tensors = bool(self.unclaimed)

    def _excuse(self, job: str) -> str:
        """Why the export need not hold a job's tensors."""
        if self.blocks_only:
            return "there are only blocks here, and no tensors"
        # Nobody signs the marker, so it excuses nothing unless the auditor says so.
        excused = self.allow_withheld and self._is_marked(job)
        return "the exporter says that it had no right to its tensors" if excused else ""

    def _is_marked(self, job: str) -> bool:
        return (self.folder / f"{job}{WITHHELD}").exists()

    def _matches_name(self, name: str) -> bool:
        """Check 14."""
        path = self.folder / name
        try:
            if path.is_file() and object_name(digest_of_file(path)) == name:
                return True
            problem = "a file's content does not match the digest in its name"
        except OSError as error:
            problem = f"a file cannot be read: {error.strerror or error}"
        self.report.fail(14, problem, place=f"objects/{name}")
        self._damage[name] = self.report.findings[-1]
        return False

    def damage_to(self, need: dict[str, str], verdict: TensorVerdict) -> list[Finding]:
        """The findings of check 14 that concern a job."""
        names = {*map(object_name, need.values()), *verdict.damaged}
        return [finding for name, finding in self._damage.items() if name in names]

    def check_release(self, status: JobStatus, need: dict[str, str], verdict: TensorVerdict) -> None:
        """Checks 15 and 16."""
        job, names = status.job.spec.name, {what: object_name(digest) for what, digest in need.items()}
        absent = {what: name for what, name in names.items() if name not in self.present}
        if absent and (excuse := self._excuse(job)):
            self.report.unchecked.append(f"the release of {job}, since {excuse}")
            return
        verdict.release = "failed"
        if absent and self._is_marked(job):
            message = (
                f"the exporter says that it had no right to the tensors of {job}: get an export from one of "
                "its participants or auditors, or leave its release unchecked with --allow-withheld"
            )
            self.report.fail(15, message, place=f"objects/{job}{WITHHELD}")
            return
        for what, name in absent.items():
            self.report.fail(15, f"a file is missing from job {job}: the {what}", place=f"objects/{name}")
        if self.intact.issuperset(names.values()):
            try:
                verdict.in_mean = self._recompute(status, need)
                verdict.release = "recomputed"
            except (GradledgerError, OSError) as error:
                self.report.fail(16, str(error), place=f"the release of {job}, objects/{names['release']}")

    def _recompute(self, status: JobStatus, need: dict[str, str]) -> list[str]:
        assert status.release
        spec = status.job.spec
        if not all(org in status.approvals and _final_of(org) in need for org in status.release.finals):
            raise GradledgerError("it lists an organisation that has no approval or no final update")
        weights = release_weights(spec, {org: status.approvals[org] for org in status.release.finals})
        layout = Layout(spec.tensors)
        finals = {org: self._final(org, need[_final_of(org)], layout) for org in status.release.finals}
        model, in_mean = make_release(layout, finals, weights)
        if (digest := digest_of(model)) != status.release.model:
            raise GradledgerError(f"the release rule makes {digest} of the listed updates, not this model")
        return in_mean

    def _final(self, org: str, digest: str, layout: Layout) -> Buffer:
        path = self.folder / object_name(digest)
        payload = np.memmap(path, mode="r").data if path.stat().st_size else b""
        try:
            layout.check(payload)
        except BadTensors as error:
            raise GradledgerError(f"it lists the {_final_of(org)}, in which {error}") from None
        return payload

    def check_sums(
        self, status: JobStatus, need: dict[str, str], state: State, verdict: TensorVerdict
    ) -> None:
        """Check 20, for a recomputed release whose rounds were exported."""
        spec, rows = status.job.spec, {org: approval.rows for org, approval in status.approvals.items()}
        if spec.algorithm != SECURE_SUM or spec.phases != PHASES[SECURE_SUM] or not verdict.in_mean:
            return
        if spec.retention != "all" or not verdict.per_round["verified"]:
            return
        layout = Layout(spec.tensors)
        try:
            steps = Rederivation(spec, rows, self._final("the creator", spec.initial, layout))
        except GradledgerError:
            self.report.fail(20, "its initial weights do not fit its spec", place=f"the sums of {spec.name}")
            return
        steps.follow(_round_manifests(spec, state), self._read)
        finals = {org: self._final(org, need[_final_of(org)], layout) for org in verdict.in_mean}
        if not (strays := [org for org, final in finals.items() if not steps.has_made(final)]):
            verdict.sums = steps.sums
        elif steps.is_whole:
            message = f"the {_final_of(strays[0])} is in the release, and is not what the masked sums make"
            self.report.fail(20, message, place=f"the sums of {spec.name}")
        else:
            self.report.unchecked.append(f"the sums of {spec.name}, since some of their tensors are absent")

    def _read(self, digest: str) -> Buffer | None:
        return (self.folder / name).read_bytes() if (name := object_name(digest)) in self.intact else None

    def check_rounds(
        self, status: JobStatus, trail: Trail, state: State, verdict: TensorVerdict
    ) -> Counter[str]:
        """Check 15 for a job's per-round tensors. Counts those that are here, and why the others are not."""
        spec = trail.spec
        otherwise = "pruned" if spec.retention == "final" else "not_exported"
        if not self.has_round_tensors:
            return +Counter({otherwise: trail.round_tensors})
        counts: Counter[str] = Counter()
        absent, exported = [], False
        for manifest in _round_manifests(spec, state):
            for name in map(object_name, manifest.tensors.values()):
                exported |= name in self.unclaimed
                self.unclaimed.discard(name)
                if name in self.intact:
                    counts["verified"] += 1
                elif name in self.present:
                    counts["damaged"] += 1
                    verdict.damaged.add(name)
                elif spec.retention == "final" or trail.is_rejected(manifest.slot):
                    counts[otherwise] += 1
                else:
                    absent.append((name, manifest.slot))
        expected = exported and status.release is not None and not self._excuse(spec.name)
        if expected and absent and (self.folder / f"{spec.name}{PARTIAL}").exists():
            # The marker gains an exporter nothing, since it may as well leave out every round.
            self.report.unchecked.append(
                f"{len(absent):,} per-round tensors of {spec.name}, which the exporter could not get"
            )
            expected = False
        counts["missing" if expected else otherwise] += len(absent)
        for name, slot in absent if expected else ():
            message = f"a file is missing from job {spec.name}: a tensor of update {slot}"
            self.report.fail(15, message, place=f"objects/{name}")
        return +counts
