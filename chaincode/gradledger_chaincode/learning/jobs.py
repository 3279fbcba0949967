"""Proposing a job, approving it against a privacy budget, and withdrawing from it."""

from gradledger_chaincode.contract import Context, ContractError
from gradledger_chaincode.learning import keys
from gradledger_chaincode.learning.reads import read, read_job, read_status, read_under
from gradledger_chaincode.learning.records import Approval, Budget, DataSet, Job, Withdrawal
from gradledger_chaincode.learning.spec import MAX_SPEC_BYTES, JobSpec, PrivacyCost
from gradledger_chaincode.learning.writes import parse, write, write_once


def require_participant(context: Context, spec: JobSpec) -> str:
    """The caller's organisation, if it still takes part in the job."""
    org = context.caller.org
    if org not in spec.graph:
        raise ContractError(f"{org} is not a participant of {spec.name}")
    if context.state.get(keys.withdrawal(spec.name, org)):
        raise ContractError(f"{org} has withdrawn from {spec.name}")
    return org


def create_job(context: Context, canonical: bytes) -> None:
    spec = parse(canonical, JobSpec, MAX_SPEC_BYTES)
    if spec.to_bytes() != canonical:
        raise ContractError("the spec is not in canonical form")
    org = require_participant(context, spec)
    if spec.start_from:
        release = read_status(context.state, spec.start_from).release
        if release is None or release.model != spec.initial:
            raise ContractError(f"the initial weights are not the release of {spec.start_from}")
    if context.state.get(keys.job(spec.name)):
        raise ContractError(f"a job named {spec.name} exists; choose another name")
    write(context, keys.job(spec.name), Job(spec=spec, creator=org, tx_id=context.tx_id))


def approve(context: Context, record: bytes) -> None:
    approval = parse(record, Approval)
    spec = read_job(context.state, approval.job).spec
    org = require_participant(context, spec)
    if approval.spec != spec.digest:
        raise ContractError(f"the approval names another spec than {spec.name}'s, {spec.digest}")
    if context.state.get(keys.approval(spec.name, org)):
        raise ContractError(f"{org} has already approved {spec.name}")
    if withdrawn := read_under(context.state, keys.withdrawal(spec.name, ""), Withdrawal):
        raise ContractError(f"{spec.name} cannot start: {', '.join(withdrawn)} withdrew")
    budget = read(context.state, keys.budget(org, approval.dataset), Budget)
    dataset = read(context.state, keys.dataset(org, approval.dataset, approval.version), DataSet)
    if budget is None or dataset is None or dataset.version != budget.version:
        raise ContractError(
            f"{org} has no data set {approval.dataset} whose latest version is {approval.version}"
        )
    reserved = _add(budget.reserved, _price(spec, dataset), 1)
    for what, needed, lifetime in (
        ("epsilon", reserved.epsilon_e6, dataset.lifetime.epsilon_e6),
        ("delta", reserved.delta_e12, dataset.lifetime.delta_e12),
    ):
        if needed > lifetime:
            raise ContractError(f"{spec.name} would take {dataset.name} past its lifetime {what} budget")
    write(context, keys.budget(org, dataset.name), Budget(version=budget.version, reserved=reserved))
    write(context, keys.approval(spec.name, org), approval)


def withdraw(context: Context, name: bytes) -> None:
    spec = read_job(context.state, name.decode()).spec
    org = require_participant(context, spec)
    approvals = read_under(context.state, keys.approval(spec.name, ""), Approval)
    started = len(approvals) == len(spec.graph)
    if not started and org in approvals:
        # Without this approval the job can never start, so the refund is safe.
        context.state.delete(keys.approval(spec.name, org))
        place = keys.budget(org, approvals[org].dataset)
        if spec.privacy and (budget := read(context.state, place, Budget)):
            write(
                context,
                place,
                Budget(version=budget.version, reserved=_add(budget.reserved, spec.privacy, -1)),
            )
    write_once(context, keys.withdrawal(spec.name, org), Withdrawal(job=spec.name, started=started))


def _price(spec: JobSpec, dataset: DataSet) -> PrivacyCost:
    if spec.privacy is None:
        if not dataset.allows_privacy_off:
            raise ContractError(f"{spec.name} has privacy off, which {dataset.name} does not allow")
        return PrivacyCost()
    # A guarantee for a person covers each of their rows, but not the other way round.
    if dataset.unit == "person" and spec.privacy.unit != "person":
        raise ContractError(f"{dataset.name} protects each person, and {spec.name} only each row")
    return spec.privacy


def _add(total: PrivacyCost, cost: PrivacyCost, times: int) -> PrivacyCost:
    return PrivacyCost(
        epsilon_e6=total.epsilon_e6 + times * cost.epsilon_e6,
        delta_e12=total.delta_e12 + times * cost.delta_e12,
    )
