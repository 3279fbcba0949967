"""What clients record while they train: updates, co-signatures and evaluations."""

import json
from collections.abc import Iterable

from cryptography.exceptions import InvalidSignature

from gradledger_chaincode.contract import Context, ContractError
from gradledger_chaincode.learning import keys
from gradledger_chaincode.learning.jobs import require_participant
from gradledger_chaincode.learning.keys import Slot
from gradledger_chaincode.learning.reads import read, read_job, read_under
from gradledger_chaincode.learning.records import (
    MODEL,
    Approval,
    CoSignature,
    Evaluation,
    Manifest,
    Release,
    Spending,
    Update,
    UpdateKey,
    agreed_release,
    gradient_for,
)
from gradledger_chaincode.learning.spec import JobSpec
from gradledger_chaincode.learning.writes import parse, write, write_once

# Clients retry a refusal that holds these words: the endorser may be a block behind.
NOT_YET = "is not on the ledger"


def submit_update(context: Context, record: bytes) -> None:
    update = parse(record, Update)
    manifest = update.manifest
    spec = read_job(context.state, manifest.job).spec
    org = require_participant(context, spec)
    if manifest.org != org:
        raise ContractError(f"{org} cannot submit an update in the name of {manifest.org}")
    _check_signature(context, update)
    # The text is stored as it was signed, and every reader must find the same fields in it.
    canonical = manifest.model_dump_json()
    if update.signed != canonical and _fields(update.signed) != _fields(canonical):
        raise ContractError("a manifest gives every field once, in the documented order")
    _check_terms(spec, manifest)
    # A parent on the ledger proves that the job has started, which spares reading the approvals.
    if not manifest.parents:
        approved = read_under(context.state, keys.approval(spec.name, ""), Approval)
        if waiting := [other for other in spec.participants if other not in approved]:
            raise ContractError(
                f"{spec.name} has not started: the approval of {', '.join(waiting)} {NOT_YET}"
            )
    if _release(context, spec):
        raise ContractError(f"{spec.name} is released, and takes no more updates")
    _require_updates(context, spec, _inputs(spec, manifest))
    write_once(context, keys.update(spec.name, manifest.slot), update)


def cosign(context: Context, record: bytes) -> None:
    cosignature = parse(record, CoSignature)
    spec = read_job(context.state, cosignature.job).spec
    org = require_participant(context, spec)
    finals = cosignature.release.finals
    if list(finals) != sorted(set(finals) & spec.graph.keys()) or len(finals) < spec.quorum:
        raise ContractError(f"a release lists at least {spec.quorum} participants, sorted, once each")
    rejected = [Slot.parse(rejection.slot) for rejection in cosignature.rejected]
    _require_updates(context, spec, [*map(spec.final_slot, finals), *rejected])
    # Only a change of mind reads the others' signatures. So first signatures never conflict,
    # and a majority, once it exists, cannot be undone.
    if context.state.get(keys.cosignature(spec.name, org)) and _release(context, spec):
        raise ContractError(f"{spec.name} is released, and {org}'s co-signature cannot be replaced")
    write(context, keys.cosignature(spec.name, org), cosignature)


def publish_evaluation(context: Context, record: bytes) -> None:
    evaluation = parse(record, Evaluation)
    spec = read_job(context.state, evaluation.job).spec
    org = require_participant(context, spec)
    cosignature = read(context.state, keys.cosignature(spec.name, org), CoSignature)
    if cosignature is None or cosignature.release.model != evaluation.model:
        raise ContractError(f"{org}'s co-signature of the evaluated model {NOT_YET}")
    _check_spending(spec, evaluation.spent)
    write_once(context, keys.evaluation(spec.name, org), evaluation)


def _check_signature(context: Context, update: Update) -> None:
    org = context.caller.org
    key = read(context.state, keys.update_key(org, update.key_id), UpdateKey)
    if key is None or key.revoked:
        raise ContractError(f"{org}'s update key {update.key_id} {'is revoked' if key else NOT_YET}")
    try:
        update.verify(key)
    except (InvalidSignature, ValueError):
        raise ContractError(f"the manifest's RSA signature does not match key {update.key_id}") from None


def _fields(text: str) -> object:
    return json.loads(text, object_pairs_hook=list)


def _check_terms(spec: JobSpec, manifest: Manifest) -> None:
    if manifest.spec != spec.digest:
        raise ContractError(f"the manifest was signed for another spec than {spec.name}'s")
    if not spec.has_slot(manifest.slot):
        raise ContractError(f"{spec.name} has no round {manifest.round}, phase {manifest.phase}")
    gradients = () if manifest.round > spec.rounds else map(gradient_for, spec.graph[manifest.org])
    if not manifest.tensors.keys() <= {MODEL, *gradients}:
        raise ContractError(
            "a manifest lists its model and, before the final one, gradients for its neighbours"
        )
    _check_spending(spec, manifest.spent)


def _check_spending(spec: JobSpec, spent: Spending | None) -> None:
    if spec.privacy and (spent is None or spent.epsilon_e6 > spec.privacy.epsilon_e6):
        raise ContractError(f"the record must state its privacy spending, within {spec.name}'s epsilon")


def _inputs(spec: JobSpec, manifest: Manifest) -> list[Slot]:
    slots = [Slot.parse(name) for name in (*manifest.parents, *(item.slot for item in manifest.rejected))]
    if len(set(slots)) != len(slots):
        raise ContractError("a manifest names each parent or rejected update once")
    for slot in slots:
        if slot.org != manifest.org and slot.org not in spec.graph[manifest.org]:
            raise ContractError(f"{slot} is neither {manifest.org}'s own update nor a neighbour's")
        if slot[:2] >= manifest.slot[:2]:
            raise ContractError(f"{slot} does not come before {manifest.slot}")
    return slots


def _require_updates(context: Context, spec: JobSpec, slots: Iterable[Slot]) -> None:
    for slot in slots:
        if not context.state.get(keys.update(spec.name, slot)):
            raise ContractError(f"update {slot} {NOT_YET}")


def _release(context: Context, spec: JobSpec) -> Release | None:
    return agreed_release(
        spec, read_under(context.state, keys.cosignature(spec.name, ""), CoSignature).values()
    )
