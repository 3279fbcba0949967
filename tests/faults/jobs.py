"""The jobs of a fault run: a private one and one with no-op training at a time, whose terms take turns."""

from benchmarks.idle_job import propose_idle_job
from gradledger import datasets, job
from gradledger.ledger.records import read_status
from gradledger.session import Session
from tests.support.jobs import ORGS
from tests.support.private_jobs import EPSILON, start_private_job

ROUNDS, DEADLINE_SECONDS = 16, 8
PRIVATE_ORGS = ["org1", "org2", "org4"]
IDLE_DATASET = "idle"
# Tensors of the larger size are streamed from the store, and the smaller are sent from memory.
SMALL, LARGE = 40_000, 300_000
IDLE_TERMS = [
    {"algorithm": "gradient-exchange", "compression": "8-bit", "size": SMALL},
    {"algorithm": "secure-sum", "size": SMALL},
    {"algorithm": "consensus", "compression": "4-bit", "size": LARGE},
    {"algorithm": "gradient-momentum", "size": SMALL},
    {"algorithm": "fedavg", "size": LARGE},
    {"algorithm": "diffusion", "compression": "4-bit", "size": SMALL},
]
PRIVATE_TERMS = [
    {"algorithm": "secure-sum", "privacy": {"epsilon": EPSILON, "colluders": 2}, "training": {}},
    {"algorithm": "consensus", "compression": "8-bit"},
]


def register_idle_dataset(folder, scratch):
    (rows := scratch / "no.rows").write_text("none")
    for org in ORGS:
        with Session(folder.path, org, role="admin") as admin:
            datasets.register(admin, IDLE_DATASET, rows, allow_privacy_off=True)


def start_idle(folder, name, turn):
    terms = IDLE_TERMS[turn % len(IDLE_TERMS)]
    propose_idle_job(folder, name=name, rounds=ROUNDS, deadline=DEADLINE_SECONDS, **terms)
    with Session(folder.path, ORGS[0]) as session:
        created = read_status(session, name).job.tx_id
    for org in ORGS:
        with Session(folder.path, org, role="admin") as admin:
            admin.channel.status(created)
            job.approve(admin, name, dataset=IDLE_DATASET, rows=1)


def start_private(folder, scratch, name, turn):
    terms = PRIVATE_TERMS[turn % len(PRIVATE_TERMS)]
    start_private_job(
        folder, scratch, name, participants=PRIVATE_ORGS, rounds=ROUNDS, deadline=DEADLINE_SECONDS, **terms
    )
