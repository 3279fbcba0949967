"""An admin's consent to a job, its withdrawal, and the consent to stop it early."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gradledger import datasets
from gradledger.datasets import Registration
from gradledger.datasets.receipts import Receipt, require_none_lost
from gradledger.datasets.standing import require_current
from gradledger.errors import InputError
from gradledger.exchange.addresses import parse_address
from gradledger.exchange.store import Store
from gradledger.job.counting import COUNT_COST, noised_once
from gradledger.ledger import handover
from gradledger.ledger.records import read_record, read_status, require_support, submit
from gradledger.ledger.update_keys import rotate_update_key, usable_key_ids
from gradledger.rounds.consent import require_enough_colluders, require_own_person
from gradledger.session import Session
from gradledger.terms.runnable import require_runnable
from gradledger.terms.settings import Data, Settings
from gradledger_chaincode.learning import keys
from gradledger_chaincode.learning.batches import Head
from gradledger_chaincode.learning.records import Approval, Budget, Endpoint, Stop
from gradledger_chaincode.learning.spec import MAX_ROUNDS, JobSpec
from gradledger_network.host.ports import pick_own_port

# Reading a table needs polars, which is imported only then.
if TYPE_CHECKING:
    from gradledger.datasets.contents import Contents
    from gradledger.datasets.labels import Mask
    from gradledger_analytics.tables import Table

MAX_DECLARED = 10**12


@dataclass(frozen=True)
class Fit:
    """What a job would draw on. `count` is exact and private; None where the job brings its own loader."""

    dataset: str
    test_dataset: str | None
    count: int | None


@dataclass(frozen=True)
class _Chosen:
    local: Registration
    contents: "Contents | None"


def check(
    session: Session,
    job: str,
    *,
    dataset: str | None = None,
    data: str | Path | None = None,
    test: str | Path | None = None,
    spec: str | None = None,
) -> Fit:
    """Read the rows as `approve` would, with its notes and refusals, and commit nothing."""
    terms = _read_terms(session, job, spec)
    training, held_out = _choose(session, terms, dataset, data, test)
    return Fit(training.local.name, held_out.local.name if held_out else None, _count(terms, training))


def approve(
    session: Session,
    job: str,
    *,
    dataset: str | None = None,
    data: str | Path | None = None,
    test: str | Path | None = None,
    rows: int | None = None,
    spec: str | None = None,
) -> Approval:
    """Approve a job with a registered `dataset`, which reserves the job's epsilon and delta from its budget.

    `data` stands for the data set with those rows; an organisation's first is registered with the default
    terms. `test` rows draw on their own data set, if they have one. `rows` is a count to declare as it is;
    without it, a job with built-in data handling gets a noised count, which costs a little of the budget.
    `spec` is the digest of the spec that you read. A first approval also makes an update key and an address.
    """
    if rows is not None and not 0 <= rows <= MAX_DECLARED:
        raise InputError(f"--rows must be from 0 to {MAX_DECLARED:,}")
    terms = _read_terms(session, job, spec)
    training, held_out = _choose(session, terms, dataset, data, test)
    count = _count(terms, training)
    if rows is None and count is None:
        unit = terms.privacy.unit if terms.privacy else "row"
        raise InputError(f"the job's participants bring their own data; give --rows, your count of {unit}s")

    if rows is None and terms.privacy and terms.format == 1:
        raise InputError(
            f"{job} comes from an earlier release, which cannot pay for a noised count: "
            "give --rows, a figure that may be public"
        )

    charged = [chosen.local for chosen in (training, held_out) if chosen]
    for local in charged:
        require_none_lost(session, local, terms.digest)
    approval = _without_count(session, terms, training, held_out)
    if rows is None and count is not None and terms.privacy:
        approval = _with_noised_count(session, terms, approval, count)
    else:
        approval = approval.model_copy(update={"rows": count if rows is None else rows})
    # The last approval starts the job, so all that training needs comes first.
    if not usable_key_ids(session):
        rotate_update_key(session)
    if not read_record(session, keys.endpoint(session.org), Endpoint):
        member = session.folder.member(session.org)
        port = member.tensor_port or pick_own_port(session.org, session.folder.topology.members)
        set_address(session, f"{member.peers[0].host}:{port}")
    handover.send_first_weights(session, job)
    submit(session, "approve", approval.to_bytes())
    if terms.privacy:
        epsilon = terms.privacy.epsilon + approval.count_cost.epsilon
        for local in charged:
            Receipt(job=job, spec=terms.digest, epsilon=epsilon).keep(local)
    return approval


def withdraw(session: Session, job: str) -> None:
    """End our part in a job. Its privacy budget returns if we never began to train it; a count's does not."""
    spec = read_status(session, job).job.spec
    # The contract goes by the head, which is committed before any update is stored.
    has_drawn = spec.privacy and spec.format > 1 and Store(session.job_dir(job)).slots(session.org)
    if has_drawn and not read_record(session, keys.head(job, session.org), Head):
        raise InputError(
            f"{session.org} has trained {job}, and the ledger lacks that, as one from an older backup would. "
            "It would return a budget that is spent: first run `gradledger train` again, which tells it"
        )
    submit(session, "withdraw", job)


def stop(session: Session, job: str, *, after: int = 0) -> list[str]:
    """Agree to release a running job early: at once, or once it has run `after` rounds.

    It stops when all its participants have agreed. Returns those who have not yet.
    """
    if not 0 <= after <= MAX_ROUNDS:
        raise InputError("--after must be one of the job's rounds")
    asked = read_record(session, keys.stop(job, session.org), Stop)
    if asked is None:
        submit(session, "stop", Stop(job=job, after=after).to_bytes())
    elif asked.after != after:
        raise InputError(f"{session.org} has already agreed to stop {job} after round {asked.after}")
    status = read_status(session, job)
    settled = {session.org, *status.stops, *status.withdrawals}
    return [org for org in status.job.spec.participants if org not in settled]


def set_address(session: Session, address: str) -> None:
    """Publish the `HOST:PORT` at which the organisation serves its tensors."""
    parse_address(address)
    submit(session, "set_endpoint", address)


def _read_terms(session: Session, job: str, digest: str | None) -> JobSpec:
    terms = read_status(session, job).job.spec
    if session.org not in terms.graph:
        raise InputError(f"{session.org} is not a participant of {job}")
    if digest not in (None, terms.digest):
        raise InputError(f"the spec of {job} has the digest {terms.digest}, not the one given")
    require_support(session, terms, [session.org])
    require_runnable(terms)
    if Settings.of(terms).stats:  # Reading the settings refuses those that nobody could run.
        from gradledger.survey.rule import Survey

        Survey(terms)  # And this refuses such statistics.
    return terms


def _choose(
    session: Session, terms: JobSpec, name: str | None, data: str | Path | None, test: str | Path | None
) -> tuple[_Chosen, _Chosen | None]:
    from gradledger.datasets.recognising import registered_contents
    from gradledger.job.choosing import held_out_rows, training_rows

    if test and Settings.of(terms).stats:
        raise InputError(f"{terms.name} makes statistics, and scores nothing: leave out --test")
    local, contents = training_rows(session, name, Path(data) if data else None)
    if contents is None and _reads_a_table(terms):
        contents = registered_contents(local)
    if not local.exists() and terms.privacy is None:
        raise InputError(
            f"{terms.name} has privacy off: first run `gradledger data register --allow-privacy-off`"
        )
    require_own_person(terms, local.name, local.current().person if local.exists() else None)
    require_enough_colluders(terms, local)
    held_out = _Chosen(*held_out_rows(session, local, Path(test))) if test else None
    if held_out:
        if held_out.local is not local:
            require_enough_colluders(terms, held_out.local)
            require_own_person(terms, held_out.local.name, held_out.local.current().person)
        _count(terms, held_out)  # For its notes and refusals.
    return _Chosen(local, contents), held_out


def _reads_a_table(terms: JobSpec) -> bool:
    settings = Settings.of(terms)
    return bool(settings.stats) or isinstance(settings.data, Data)


def _count(terms: JobSpec, chosen: _Chosen) -> int | None:
    settings, local, contents = Settings.of(terms), chosen.local, chosen.contents
    if not _reads_a_table(terms):
        return None
    if contents is None:
        raise InputError(
            f"{local.path} no longer holds the data set {local.name}: give its file with --data, "
            "or register the new version"
        )
    from gradledger.datasets.withdrawals import withdrawn_rows

    def withdrawn(table: "Table") -> "Mask | None":
        return withdrawn_rows(local, local.current(), contents, table) if local.exists() else None

    if settings.stats:
        from gradledger.survey.rows import read_rows

        rows = read_rows(settings.stats, local, contents.read)
        rows.leave_out(withdrawn(rows.table))
        return rows.units
    from gradledger.local.examples import count_units, make_examples, read_columns

    table = read_columns(settings.columns, contents.read)
    examples = make_examples(settings.columns, table, withdrawn(table), private=terms.privacy is not None)
    return count_units(examples, terms.privacy.unit if terms.privacy else "row")


def _without_count(session: Session, terms: JobSpec, training: _Chosen, held_out: _Chosen | None) -> Approval:
    from gradledger.datasets.recognising import join

    local = training.local
    if training.contents and not local.exists():
        datasets.register(session, local.name, training.contents.path)
    version = require_current(session, local).version
    approval = Approval(job=terms.name, spec=terms.digest, dataset=local.name, version=version, rows=0)
    if held_out is None or held_out.contents is None:
        return approval
    join(held_out.local, held_out.contents)
    held_out.local.hand_over(session)
    if held_out.local is local:
        return approval
    test_version = require_current(session, held_out.local).version
    return approval.model_copy(update={"test_dataset": held_out.local.name, "test_version": test_version})


def _with_noised_count(session: Session, terms: JobSpec, approval: Approval, count: int) -> Approval:
    # Only our own peer sees this trial, so an approval that must fail shows nobody a count.
    session.contract(keys.CHAINCODE).evaluate("approve", approval.to_bytes())
    budget = read_record(session, keys.budget(session.org, approval.dataset), Budget)
    assert budget and terms.privacy
    left = datasets.registered(session, approval.dataset).lifetime.epsilon_e6 - budget.reserved.epsilon_e6
    if left < terms.privacy.epsilon_e6 + COUNT_COST.epsilon_e6:
        raise InputError(
            f"{approval.dataset} has the budget for {terms.name}, but not the epsilon of "
            f"{COUNT_COST.epsilon:g} that a noised count costs: give --rows, a figure that may be public"
        )
    rows = noised_once(Registration(session, approval.dataset), terms, count)
    return approval.model_copy(update={"rows": rows, "count_cost": COUNT_COST})
