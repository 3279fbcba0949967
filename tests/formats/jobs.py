"""The jobs of a stored sample, which between them leave every kind of record and of file."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from unittest.mock import patch

from gradledger import job, ledger, model, stats
from gradledger.exchange.releases import fetch_release
from gradledger.exchange.serving import serve
from gradledger.rounds.committer import Committer
from gradledger.session import Session
from gradledger.trainer import train
from tests.support import waiting
from tests.support.private_jobs import PRIVATE_ORGS, start_private_job


class Interrupted(Exception):
    pass


def together(root, work):
    """Each organisation's result of `work(session, file)`, while all of them serve."""
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        sessions = [stack.enter_context(Session(root / "network", org)) for org in PRIVATE_ORGS]
        for session in sessions:
            stack.enter_context(serve(session))
        return list(pool.map(lambda session: work(session, root / f"{session.org}.csv"), sessions))


def train_all(root, name, until=None, evaluate=False):
    """Each organisation's result, after the release or else after round `until`."""

    def stop(report):
        if report.round == until:
            raise Interrupted

    def run(session, file):
        with suppress(Interrupted):
            return train(session, name, file, test=file if evaluate else None, on_round=stop)

    return together(root, run)


def write_jobs(folder, root):
    training = {"optimizer": "adam", "local_steps": 2, "batch_size": 16}
    ring = {"rounds": 4, "algorithm": "gradient-momentum", "training": training}
    for name, until, terms in [
        ("released", None, ring),
        ("halfway", 2, ring),
        ("summed", None, {"rounds": 12, "algorithm": "secure-sum", "retention": "all", "training": {}}),
    ]:
        start_private_job(folder, root, name, **terms)
        train_all(root, name, until)

    _start(root, {"name": "described", "retention": "all", "stats": {"columns": ["a", "b", "y"]}})
    together(root, lambda session, file: stats.run(session, "described", file))

    _start_tuning(root, "tuned", stop_after=3)
    train_all(root, "tuned", evaluate=True)
    _start_tuning(root, "tuning", stop_after=4)
    train_all(root, "tuning", until=2)

    start_private_job(folder, root, "deserted", rounds=4)
    _desert(root, "deserted")


def _start(root, terms, **options):
    with Session(root / "network", "org1") as session:
        job.create(session, terms, **options)
    for org in PRIVATE_ORGS:
        with Session(root / "network", org, role="admin") as admin:
            job.approve(admin, terms["name"], dataset="rows")


def _start_tuning(root, name, stop_after):
    """A compressed job with a frozen and a local tensor, which all agree to stop early."""
    with Session(root / "network", "org1") as session:
        base = model.load(fetch_release(session, "released")).train()
    (_, first), *_, (last, _) = base.named_parameters()
    first.requires_grad_(False)
    terms = {
        "name": name,
        "rounds": 10,
        "algorithm": "consensus",
        "compression": "8-bit",
        "retention": "all",
        "local": [last],
        "privacy": {"epsilon": 3},
        "model": {"hidden": [4]},
        "data": {"target": "y", "classes": [0, 1], "range": {"a": [0, 1], "b": [0, 1]}},
        "training": {"local_steps": 2, "batch_size": 16},
    }
    _start(root, terms, model=base)
    together(root, lambda session, _: job.stop(session, name, after=stop_after))


def _desert(root, name):
    """org2 pushes an update that it never commits, so org1 bears witness. Then org2 withdraws."""
    commit_batch = Committer.commit_batch

    def leave_once_witnessed():
        with Session(root / "network", "org1") as session:
            waiting.until(lambda: list(ledger.query(session, "witness", job=name)))
        raise Interrupted

    def commit_or_leave(committer, batch):
        if batch.org == "org2" and batch.texts:
            leave_once_witnessed()
        commit_batch(committer, batch)

    def after_round(report):
        if report.round == 2:
            leave_once_witnessed()

    def run(session, file):
        with suppress(Interrupted):
            train(session, name, file, on_round=after_round)

    with patch.object(Committer, "commit_batch", commit_or_leave):
        together(root, run)
    with Session(root / "network", "org2", role="admin") as admin:
        job.withdraw(admin, name)
