"""Filling an export's `objects/` with the tensors that an audit checks."""

from collections.abc import Iterator
from pathlib import Path

from gradledger import ledger
from gradledger.audit.learning_objects import WITHHELD
from gradledger.federation.directory import Directory
from gradledger.federation.fetcher import Fetcher, NotReachable, Wanted
from gradledger.federation.store import INITIAL, RELEASE
from gradledger.records import read_record, read_status
from gradledger.session import Session
from gradledger.tensors.digests import object_name
from gradledger_chaincode.learning import keys
from gradledger_chaincode.learning.keys import Slot
from gradledger_chaincode.learning.records import MODEL, JobStatus, Update
from gradledger_gateway.files import write_atomically


def collect_objects(session: Session, objects: Path, everything: bool) -> None:
    """Each released job's initial weights, finals and release; with `everything`, its kept rounds too.

    A job that is not ours to fetch leaves a marker. One that nobody serves raises, after the rest are done.
    """
    directory, failures = Directory(session), []
    for row in ledger.query(session, "job"):
        status = read_status(session, row["job"])
        spec = status.job.spec
        if status.release is None:
            continue
        withheld = objects / f"{spec.name}{WITHHELD}"
        if session.org not in (*spec.graph, *spec.auditors) or session.org in status.withdrawals:
            withheld.touch()
            continue
        with Fetcher(session, directory, spec) as fetcher:
            try:
                for wanted, holder in _needed(session, status, everything and spec.retention == "all"):
                    path = objects / object_name(wanted.digest)
                    if not path.exists():
                        what = f"{wanted.label} of {spec.name}"
                        write_atomically(path, fetcher.obtain(wanted, what, first=holder))
            except NotReachable as failure:
                failures.append(failure)
        withheld.unlink(missing_ok=True)
    if failures:
        raise failures[0]


def _needed(session: Session, status: JobStatus, rounds: bool) -> Iterator[tuple[Wanted, str]]:
    spec = status.job.spec
    assert status.release
    yield Wanted(RELEASE, status.release.model), status.release.finals[0]
    yield Wanted(INITIAL, spec.initial), status.job.creator
    for slot in map(spec.final_slot, status.release.finals):
        if update := read_record(session, keys.update(spec.name, slot), Update):
            yield Wanted(slot, update.manifest.tensors[MODEL]), slot.org
    if rounds:
        manifests = [row["value"]["manifest"] for row in ledger.query(session, job=spec.name)]
        rejected = {item["slot"] for manifest in manifests for item in manifest["rejected"]}
        for manifest in manifests:
            slot = Slot(manifest["round"], manifest["phase"], manifest["org"])
            if slot.round <= spec.rounds and str(slot) not in rejected:
                for name, digest in manifest["tensors"].items():
                    yield Wanted(slot, digest, name), slot.org
