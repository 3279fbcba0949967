"""Read an export's blocks in order, with their signatures checked ahead on other cores.

Each file is read once, so what is checked is what is replayed even if the folder changes meanwhile.
"""

from __future__ import annotations

import multiprocessing
import signal
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import chain, islice
from typing import NamedTuple

from fabric_protos.common import common_pb2
from google.protobuf.message import DecodeError

from gradledger.export import Export, UnreadableBlock
from gradledger_gateway import blocks
from gradledger_network.validation.chain import is_whole_envelope
from gradledger_network.validation.envelopes import Examined, examine

BATCH_BYTES = 1 << 20
BATCHES_WORTH_PROCESSES = 16  # fewer are checked in the time that processes take to start
MAX_PROCESSES = 8  # beyond these the replay, which is sequential, cannot keep up
MAX_TRANSACTIONS = 100_000  # in one block; a signed envelope is over 1 KB


class Inspection(NamedTuple):
    """What a block's bytes show alone."""

    data_matches: bool
    broken_envelope: int | None
    examined: list[Examined]


Inspected = tuple[bytes, Inspection | UnreadableBlock]
_Batch = list[bytes | UnreadableBlock]


def inspected_blocks(export: Export, processes: int) -> Generator[Inspected]:
    """Blocks 0 to the export's last, ending early at one that cannot be read."""
    batches = _batches(export)
    first = list(islice(batches, BATCHES_WORTH_PROCESSES))
    in_parallel = processes > 1 and len(first) == BATCHES_WORTH_PROCESSES
    batches = chain(first, batches)
    del first
    if not in_parallel:
        for batch in batches:
            yield from _paired(batch, _inspect_all(batch))
        return
    processes = min(processes, MAX_PROCESSES)
    # Not forked: the caller may have gRPC's threads. Ctrl-C is the parent's to handle.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(processes, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    submitted = ((batch, pool.submit(_inspect_all, batch)) for batch in batches)
    try:
        ahead: deque[tuple[_Batch, Future[list[Inspection | UnreadableBlock]]]]
        ahead = deque(islice(submitted, 3 * processes))
        while ahead:
            batch, future = ahead.popleft()
            ahead.extend(islice(submitted, 1))
            yield from _paired(batch, future.result())
    finally:
        pool.shutdown(cancel_futures=True)


def _paired(batch: _Batch, results: list[Inspection | UnreadableBlock]) -> Iterator[Inspected]:
    return (
        (raw if isinstance(raw, bytes) else b"", result) for raw, result in zip(batch, results, strict=True)
    )


def _batches(export: Export) -> Iterator[_Batch]:
    batch: _Batch = []
    size = 0
    for number in range(export.numbers[-1] + 1):
        try:
            raw = export.block_bytes(number)
        except UnreadableBlock as error:
            batch.append(error)
            break
        batch.append(raw)
        size += len(raw)
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _inspect_all(batch: _Batch) -> list[Inspection | UnreadableBlock]:
    return [inspect(raw) if isinstance(raw, bytes) else raw for raw in batch]


def inspect(raw: bytes) -> Inspection | UnreadableBlock:
    try:
        block = common_pb2.Block.FromString(raw)
    except DecodeError:
        return UnreadableBlock("the file is not a Fabric block")
    if not 0 < len(block.data.data) <= MAX_TRANSACTIONS:
        return UnreadableBlock(
            f"a block holds 1 to {MAX_TRANSACTIONS:,} transactions, not {len(block.data.data):,}"
        )
    if blocks.data_hash(block.data) != block.header.data_hash:
        return Inspection(False, None, [])
    transactions = blocks.transactions(block)
    # Block 0's one envelope has no signature.
    signed = transactions if block.header.number else []
    broken = next((index for index, each in enumerate(signed) if not is_whole_envelope(each)), None)
    return Inspection(True, broken, [examine(each) for each in transactions] if broken is None else [])
