"""Seeded faults against real processes. FAULT_SEED picks the faults; the system picks their exact moments."""

import copy
import json
import os
import random
import re
import warnings

import pytest

from gradledger_chaincode.learning.batches import Batch, SignedBatch, pack
from tests.faults import invariants
from tests.faults.consortium import Consortium
from tests.faults.disk import small_disk
from tests.faults.faults import FAULTS, inflict
from tests.support.networks import BOTH_RUNTIMES

# Each Raft node reserves 128 MB for its log.
MEGABYTES = {"embedded": 256, "fabric": 1024}
# A fault that finds nothing to strike is skipped, so a short run may lack a kind.
ENOUGH_FOR_EVERY_KIND = 10 * len(FAULTS)


def run(scratch, runtime, count):
    seed, kinds = int(os.environ.get("FAULT_SEED", 0)), list(FAULTS)
    with small_disk(scratch / "disk", MEGABYTES[runtime]) as obstacle:
        if obstacle:
            warnings.warn(f"the disk is not filled in this run: {obstacle}", stacklevel=1)
            kinds.remove("fill the disk")
        with Consortium(scratch / "disk", scratch, runtime) as consortium:
            struck = inflict(consortium, kinds, count, random.Random(seed))
            consortium.finish()
            evidence = invariants.gather(consortium)

    def times_told(fact):
        return sum(len(evidence.told(name, fact)) for name in evidence.logs)

    figures = {
        "faults": struck,
        "jobs": {name: status.job.spec.algorithm for name, status in evidence.jobs.items()},
        "transactions": len(evidence.sent),
        "invalid": sum(not sent.valid for sent in evidence.sent),
        "witnessed": sum(len(sent.witnessed()) for sent in evidence.sent),
        **{fact: times_told(fact) for fact in ("born", "pushed", "mask", "relaying", "restored")},
    }
    print(json.dumps(figures))
    if count >= ENOUGH_FOR_EVERY_KIND:
        assert struck.keys() == set(kinds)
    return evidence


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    """As many faults as there are kinds, on the embedded network."""
    return run(tmp_path_factory.mktemp("faults"), "embedded", len(FAULTS))


@pytest.mark.parametrize("invariant", invariants.INVARIANTS)
def test_a_short_run(evidence, invariant):
    invariant(evidence)


@pytest.mark.slow
@pytest.mark.timeout(7200)
@pytest.mark.parametrize("runtime", BOTH_RUNTIMES)
def test_a_long_run(runtime, tmp_path):
    evidence = run(tmp_path, runtime, int(os.environ.get("FAULT_COUNT", 500)))
    breaches = []
    for invariant in invariants.INVARIANTS:
        try:
            invariant(evidence)
        except AssertionError as breach:
            breaches.append(f"{invariant.__name__}: {breach}")
    assert not breaches, "\n".join(breaches)


def lose(function):
    def spoil(evidence):
        evidence.sent = [sent for sent in evidence.sent if sent.function != function]

    return spoil


def resend_a_task(evidence):
    *_, last = (sent for sent in evidence.committed("register_dataset") if b'"counter"' in sent.argument)
    evidence.sent.append(last._replace(tx_id="another"))


def deny_a_commit(evidence):
    evidence.logs["counter"] += json.dumps({"rejected": evidence.committed("register_dataset")[-1].tx_id})


def rewrite_manifests(pattern, replacement):
    def rewritten(sent):
        if sent.function != "submit_batch":
            return sent
        signed = SignedBatch.from_bytes(sent.argument)
        texts = (re.sub(pattern, replacement, text) for text in signed.batch.texts)
        batch = Batch(**dict(signed.batch.model_dump(), packed=pack(texts)))
        return sent._replace(
            argument=signed.model_copy(update={"signed": batch.model_dump_json()}).to_bytes()
        )

    def spoil(evidence):
        evidence.sent = list(map(rewritten, evidence.sent))

    return spoil


def tell_again(fact, **changes):
    """As a trainer would that came back with an old state."""

    def spoil(evidence):
        name = max(evidence.trainers(), key=lambda name: len(evidence.told(name, fact)) * ("private" in name))
        evidence.logs[name] += json.dumps(evidence.told(name, fact)[0] | changes)

    return spoil


def log(line):
    return lambda evidence: evidence.logs.update(counter=evidence.logs["counter"] + line)


BAD_DIGEST = rb'"rejected":[{"slot":"0000001/0/org1","reason":"digest"}],\g<0>'


@pytest.mark.parametrize(
    ("invariant", "spoil"),
    [
        (invariants.no_acknowledged_commit_is_lost, lose("add_samples")),
        (invariants.no_acknowledged_commit_is_lost, tell_again("batch", batch=10**6)),
        (invariants.every_push_is_committed_unless_its_store_was_lost, lose("submit_batch")),
        (invariants.nothing_is_applied_twice, resend_a_task),
        (invariants.nothing_rejected_is_applied, deny_a_commit),
        (invariants.no_slot_has_two_versions, tell_again("pushed", digest="another")),
        (invariants.no_slot_has_two_versions, rewrite_manifests(rb'"steps":\d+', b'"steps":0')),
        (invariants.no_mask_is_used_twice, tell_again("mask")),
        (invariants.no_spending_is_forgotten, tell_again("pushed", digest="new", drawn=1, stated=0)),
        (invariants.no_spending_is_forgotten, tell_again("pushed", drawn=10**6, stated=10**7)),
        (invariants.honest_tensors_always_fit, rewrite_manifests(rb'"parent_digests"', BAD_DIGEST)),
        (invariants.every_job_ends, lambda evidence: evidence.jobs["idle-0"].cosignatures.popitem()),
        (invariants.the_audit_passes, lambda evidence: evidence.heads.add("a fork")),
        (invariants.nothing_crashes, log("Traceback (most recent call last):")),
        (invariants.logs_hold_no_private_value, log("private-person-1")),
    ],
)
def test_an_invariant_notices_its_breach(evidence, invariant, spoil):
    spoil(spoiled := copy.deepcopy(evidence))
    with pytest.raises(AssertionError):
        invariant(spoiled)
