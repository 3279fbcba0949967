"""`gradledger audit` on all cores, against the chain's signature checks alone on all cores."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.harness import Comparison, Sample, back_to_back, main
from gradledger_gateway.blocks import TransactionView
from gradledger_network.folder import NetworkFolder
from gradledger_network.validation.certificates import parse_identity
from tests.support.forge.ledgers import MemoryLedger, signed_block, small_spec, write_blocks
from tests.support.forge.transactions import definition, keys

MEMORY_LIMIT = 500e6
SIGNATURES_EACH = 4  # the creator's and three endorsers'


def build(export: Path, folder: NetworkFolder, count: int, block_size: int):
    """Each transaction reads the definition and a new key, and writes 200 bytes. Returns the last block."""
    ledger = MemoryLedger(folder)
    ledger.define(definition("cc"))
    write_blocks(export, ledger.chain)
    defined = keys("_lifecycle", reads=[ledger.read("_lifecycle", "namespaces/fields/cc/Sequence")])
    block = ledger.chain[-1]
    for _ in range(count // block_size):
        names = [os.urandom(16).hex() for _ in range(block_size)]
        sets = [keys("cc", reads=[(name, None)], writes={name: os.urandom(200)}) for name in names]
        envelopes = [ledger.transaction(defined, each, chaincode="cc") for each in sets]
        block = signed_block(block, envelopes, bytes(block_size), [ledger.orderer])
        write_blocks(export, [block])
    return block


def verify(envelope: bytes, count: int) -> float:
    """Check one transaction's signatures over and over, with nothing read or parsed. Returns CPU seconds."""
    view = TransactionView(envelope)
    endorsed = view.action_payload.action
    signed = [(view.creator, view.envelope.signature, view.envelope.payload)]
    signed += [
        (e.endorser, e.signature, endorsed.proposal_response_payload + e.endorser)
        for e in endorsed.endorsements
    ]
    checks = [(parse_identity(who)[1].public_key(), signature, message) for who, signature, message in signed]
    algorithm, started = ec.ECDSA(hashes.SHA256()), time.process_time()
    for index in range(count):
        key, signature, message = checks[index % len(checks)]
        key.verify(signature, message, algorithm)
    return time.process_time() - started


def signatures_alone(envelope: bytes, count: int) -> Sample:
    cores = os.cpu_count()
    with ProcessPoolExecutor(cores) as pool:
        started = time.perf_counter()
        cpu = sum(pool.map(verify, [envelope] * cores, [count // cores] * cores))
        return Sample(time.perf_counter() - started, cpu)


def audited(export: Path, count: int) -> Sample:
    """The whole command. Its memory is the peak of the sum over its processes."""
    before, started, peak = os.times(), time.perf_counter(), 0
    command = psutil.Popen(
        [sys.executable, "-m", "gradledger", "audit", export], stdout=subprocess.PIPE, text=True
    )
    while True:
        try:
            command.wait(0.1)
            break
        except psutil.TimeoutExpired:
            peak = max(peak, _resident_bytes(command))
    seconds, after = time.perf_counter() - started, os.times()
    verdict = command.stdout.readline()
    if not (verdict.startswith("Audit passed") and f"{count + 2:,} of them valid" in verdict):
        raise RuntimeError(verdict)
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Sample(seconds, cpu, peak)


def _resident_bytes(parent: psutil.Process) -> int:
    try:
        return sum(each.memory_info().rss for each in [parent, *parent.children(recursive=True)])
    except psutil.NoSuchProcess:
        return 0


def compare(count: int, block_size: int, repeats: int) -> Comparison:
    with tempfile.TemporaryDirectory() as scratch:
        export = Path(scratch) / "export"
        last = build(export, NetworkFolder.create(Path(scratch) / "network", small_spec()), count, block_size)
        signatures = count * SIGNATURES_EACH + count // block_size
        ours, theirs = back_to_back(
            lambda: audited(export, count), lambda: signatures_alone(last.data.data[0], signatures), repeats
        )
    return Comparison(
        f"auditing {count:,} transactions in blocks of {block_size}",
        f"their {signatures:,} signature checks alone",
        ours,
        theirs,
        target=1 / 2,
        holds=max(sample.peak_bytes for sample in ours) < MEMORY_LIMIT,
        note=f"the peak is that of all processes together, and must stay under {MEMORY_LIMIT / 1e6:.0f} MB",
    )


def comparisons(quick: bool) -> Iterator[Comparison]:
    # Four to a block is what a job of four organisations makes, and costs more than fuller blocks.
    yield compare(20_000, 4, 1) if quick else compare(100_000, 4, 2)


if __name__ == "__main__":
    main(comparisons)
