"""Past each limit on what another party sends, a process with little memory to spare refuses at once.

A sender announces far more than that memory, and then waits. So the refusal cannot depend on the rest.
"""

import base64
import io
import multiprocessing
import resource
import socket
import threading
import zipfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil
import pytest
from safetensors.numpy import save_file

from gradledger import InputError
from gradledger.exchange.streams import HEAD, PART, Message
from gradledger.ledger import handover
from gradledger.ledger.update_keys import current_signer
from gradledger.rounds.updates import FastSigner
from gradledger.session import Session
from gradledger.sums.attempt import RollCall, unpack
from gradledger.tensors.digests import digest_of
from gradledger.tensors.layout import Layout
from gradledger.tensors.model_file import read_model_file
from gradledger.terms.card import KEY, read_card
from gradledger_base.health import serve_health
from gradledger_base.web import MAX_CONNECTIONS
from gradledger_chaincode.contract import ContractError
from gradledger_chaincode.learning import format2
from gradledger_chaincode.learning.batches import MAX_MANIFESTS, Batch, Lead, SignedBatch
from gradledger_chaincode.learning.keys import Slot
from tests.support.exchange import TIMEOUT, ends, persistently, switchboard
from tests.support.histories import Pushes, manifest_text, rsa_signed
from tests.support.jobs import IdleJob
from tests.support.memory import cap
from tests.support.simulator import DIGEST, World
from tests.support.waiting import until

MIB = 1 << 20
HUGE = 1 << 40
MODEL_BYTES, ROUNDS = 4 * MIB, 100
# A trainer's threads take 8 MiB each. The other readers have none.
TRAINER_SPARE, READER_SPARE = 256 * MIB, 32 * MIB


class Neighbour:
    """org2, with a certified key, beside org1's trainer, which waits for it under a cap."""

    def __init__(self, job, board):
        self.spec, self._board, self._signer = job.spec, board, FastSigner()
        fields = {"job": job.name, "spec": job.spec.digest, "org": "org2", "sequence": 1}
        batch = Batch(**fields, signer=self._signer.public_key, lead=Lead(round=ROUNDS))
        with Session(job.folder.path, "org2") as session:
            signed = current_signer(session).sign(format2.encode(batch), SignedBatch)
            session.contract("learning").submit("submit_batch", signed.to_bytes())
        job.start("org1")
        self.call().close()
        self.trainer = job.processes["org1"]
        cap(psutil.Process(self.trainer.pid), TRAINER_SPARE)

    def call(self):
        stream = persistently(lambda deadline: self._board.call("org1", deadline))
        stream.settimeout(TIMEOUT)
        return stream

    def connect(self):
        return persistently(lambda deadline: self._board._dialler.connect("org1", deadline))

    def line(self):
        """The one on which org1 stands by."""
        return until(lambda: self._board._server._relay._lines.get(("main", "org1"))).link

    def head(self, round=1, digest=DIGEST, **changes):
        text = manifest_text(self.spec, Slot(round, 0, "org2"), digest, **changes)
        return Message(None, self._signer.sign(text), ()).head(with_parts=True)


@contextmanager
def neighbour_in(embedded_network, capfd, **terms):
    """It never takes org1's call, so org1 trains nothing."""
    terms = {"participants": ["org1", "org2"], "rounds": ROUNDS, "deadline": 600, **terms}
    with (
        IdleJob(embedded_network, MODEL_BYTES, **terms) as job,
        switchboard(embedded_network, "org2", job.spec) as board,
    ):
        board._neighbours = ()
        yield (neighbour := Neighbour(job, board))
        neighbour.call().close()
        assert neighbour.trainer.poll() is None
    assert "Traceback" not in capfd.readouterr().err


def refusal(neighbour, capfd, *pieces):
    """The last word of what the trainer logs, which is the kind of error."""
    with neighbour.call() as stream:
        for piece in pieces:
            stream.sendall(piece)
        assert ends(stream)
    [line] = (line for line in capfd.readouterr().err.splitlines() if "cannot use" in line)
    return line.split()[-1]


def takes_without_end(link, start):
    link.settimeout(TIMEOUT)
    try:
        link.sendall(start)
        for _ in range(TRAINER_SPARE // MIB // 2):
            link.sendall(b"a" * MIB)
    except OSError as error:
        return isinstance(error, TimeoutError)
    return True


def test_pushes_and_the_frames_of_relays(embedded_network, capfd):
    with neighbour_in(embedded_network, capfd, compression="8-bit") as neighbour:
        long_manifest = HEAD.pack(2**32 - 1, bytes(32), bytes(64), True)
        assert refusal(neighbour, capfd, long_manifest) == "(ValueError)"
        for round, is_compressed in (1, False), (2, True):
            assert (
                refusal(neighbour, capfd, neighbour.head(round), PART.pack(is_compressed, 0, HUGE))
                == "(BadTensors)"
            )

        # Each of these is in order, and together they are far more than it has room for.
        layout = Layout(neighbour.spec.tensors)
        payload = b"".join(layout.encode(np.zeros(layout.length, np.float32), {}))
        part, digest = PART.pack(False, 0, len(payload)) + payload, digest_of(payload)
        flood = (piece for round in range(3, ROUNDS) for piece in (neighbour.head(round, digest), part))
        assert refusal(neighbour, capfd, *flood, long_manifest) == "(ValueError)"

        for kind in b"call", b"stand-by", b"ring":
            with neighbour.connect() as link:
                assert not takes_without_end(link, b'{"kind":"%b","channel":"' % kind)
        assert not takes_without_end(neighbour.line(), b'{"ticket":"')


def test_a_masked_vector(embedded_network, capfd):
    with neighbour_in(embedded_network, capfd, algorithm="secure-sum") as neighbour:
        head = neighbour.head(sizes={"model": HUGE})
        assert refusal(neighbour, capfd, head, PART.pack(False, 0, HUGE)) == "(BadTensors)"


def contract_reads(function, make_record):
    world = World(0, rounds=9)
    pushes = Pushes(world.spec)
    world.ledger.commit("org1", "client", "submit_batch", pushes.batch("org1"))
    record = make_record(pushes)
    cap(psutil.Process(), READER_SPARE)
    with pytest.raises(ContractError) as refused:
        world.ledger.commit("org1", "client", function, record)
    return str(refused.value)


def batch_that_inflates(pushes):
    batch = SignedBatch.from_bytes(pushes.batch("org1")).batch
    packed = base64.b64encode(zlib.compress(bytes(2 * READER_SPARE))).decode()
    return rsa_signed(format2.encode(Batch(**batch.model_dump() | {"packed": packed})), "org1").to_bytes()


def long_record(_):
    return b'{"job":"job","updates":[%b[]]}' % (b"[]," * 4 * MIB)


def many_witnessed(_):
    update = b'{"signed":"","signer":"%b","signature":""}' % (b"0" * 64)
    return b'{"job":"job","updates":[%b]}' % b",".join([update] * (MAX_MANIFESTS + 1))


def member_reads_a_long_note():
    note = long_record(None)
    part = len(note).to_bytes(4, "little") + note
    cap(psutil.Process(), READER_SPARE)
    return f"the note is {unpack(RollCall, part)[0]}"


def trainer_host_reads_a_parcel_that_inflates():
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("datasets/rows.json", bytes(2 * READER_SPARE))
    cap(psutil.Process(), READER_SPARE)
    with pytest.raises(ValueError) as refused:
        handover.unpack(packed.getvalue(), Path("folder"))
    return str(refused.value)


@pytest.fixture(scope="module")
def reader():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield process


def uncapped_afterwards(read, *arguments):
    try:
        return read(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)


@pytest.mark.parametrize(
    ("reading", "answer"),
    [
        ((contract_reads, "submit_batch", batch_that_inflates), "of 1048576 bytes in all"),
        ((contract_reads, "submit_batch", long_record), "may have 131072 bytes"),
        ((contract_reads, "witness", long_record), "may have 131072 bytes"),
        ((contract_reads, "witness", many_witnessed), "at most 512 items"),
        ((member_reads_a_long_note,), "the note is None"),
        ((trainer_host_reads_a_parcel_that_inflates,), "is compressed"),
    ],
)
def test_records_notes_and_parcels(reader, reading, answer):
    assert answer in reader.submit(uncapped_afterwards, *reading).result()


def reads_a_model_file(path):
    cap(psutil.Process(), READER_SPARE)
    with pytest.raises(InputError) as refused:
        read_card(read_model_file(path).metadata, path)
    return str(refused.value)


@pytest.mark.parametrize(("size", "answer"), [(6 * MIB, "longer than any"), (2 * READER_SPARE, "is damaged")])
def test_a_model_files_description(reader, tmp_path, size, answer):
    lists = "[]," * (size // 3)
    card = f'{{"job":"job","spec":"{"0" * 64}","data":{{}},"model":{{"x":[{lists}[]]}}}}'
    save_file({"weight": np.zeros(1, np.float32)}, path := tmp_path / "model.safetensors", {KEY: card})
    assert answer in reader.submit(uncapped_afterwards, reads_a_model_file, path).result()


def serves_health_to_endless_requests():
    threading.stack_size(MIB // 4)
    server = serve_health(0, lambda: (True, {"status": "OK"}))
    failures = []
    server.handle_error = lambda *request: failures.append(request)
    start = b"GET /healthz HTTP/1.0\r\n" + b"Padding: %b\r\n" % (b"a" * 65_000) * 98
    cap(psutil.Process(), READER_SPARE)
    with ExitStack() as stack:
        for _ in range(2 * MAX_CONNECTIONS):
            link = stack.enter_context(socket.create_connection(server.server_address, 5))
            with suppress(ConnectionError):
                link.sendall(start)
                assert link.recv(1) == b""
        with urlopen("http://{}:{}/healthz".format(*server.server_address), timeout=TIMEOUT) as reply:
            stack.callback(server.shutdown)
            return reply.status, len(failures)


def test_requests_for_health_and_metrics(reader):
    assert reader.submit(uncapped_afterwards, serves_health_to_endless_requests).result() == (200, 0)
