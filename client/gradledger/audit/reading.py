"""Read an export's blocks in order, with their signatures checked ahead on other cores.

Each file is read once, so what is checked is what is replayed even if the folder changes meanwhile.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import accumulate
from typing import NamedTuple

from fabric_protos.common import common_pb2
from google.protobuf.message import DecodeError

from gradledger.errors import GradledgerError
from gradledger.export import Export, UnreadableBlock
from gradledger_gateway import blocks
from gradledger_network.validation.chain import is_whole_envelope
from gradledger_network.validation.envelopes import Examined, examine

BATCH_BYTES = 1 << 20
BYTES_WORTH_PROCESSES = 16 << 20  # less is checked in the time that processes take to start
MAX_BYTES_AHEAD = 64 << 20
MAX_PROCESSES = 6  # beyond these the replay, which is sequential, cannot keep up
MAX_TRANSACTIONS = 100_000  # in one block; a signed envelope is over 1 KB


class Inspection(NamedTuple):
    """What a block's bytes show alone."""

    data_matches: bool
    broken_envelope: int | None
    examined: list[Examined]


Inspected = tuple[bytes, Inspection | UnreadableBlock]


def inspected_blocks(export: Export, processes: int) -> Generator[Inspected]:
    """Blocks 0 to the export's last, ending early at one whose file cannot be read."""
    unreadable: list[UnreadableBlock] = []
    batches = _batches(export, unreadable)
    if processes > 1 and _is_large(export):
        yield from _inspect_in_parallel(batches, min(processes, MAX_PROCESSES))
    else:
        yield from ((raw, inspect(raw)) for batch in batches for raw in batch)
    yield from ((b"", error) for error in unreadable)


def _is_large(export: Export) -> bool:
    sizes = (file.lstat().st_size for file in export.blocks_dir.glob("*.block"))
    return any(total >= BYTES_WORTH_PROCESSES for total in accumulate(sizes))


def _batches(export: Export, unreadable: list[UnreadableBlock]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for number in range(export.numbers[-1] + 1):
        try:
            batch.append(export.block_bytes(number))
        except UnreadableBlock as error:
            unreadable.append(error)
            break
        size += len(batch[-1])
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _inspect_in_parallel(batches: Iterator[list[bytes]], processes: int) -> Iterator[Inspected]:
    # Not forked: the caller may have gRPC's threads.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _follow_parent)
    ahead: deque[tuple[int, list[bytes], Future[list[Inspection | UnreadableBlock]]]] = deque()

    def oldest() -> Iterator[Inspected]:
        _, batch, future = ahead.popleft()
        return zip(batch, future.result(), strict=True)

    try:
        for batch in batches:
            ahead.append((sum(map(len, batch)), batch, pool.submit(_inspect_all, batch)))
            while len(ahead) > 3 * processes or sum(size for size, _, _ in ahead) > MAX_BYTES_AHEAD:
                yield from oldest()
        while ahead:
            yield from oldest()
    except BrokenProcessPool as error:
        raise GradledgerError(
            "a process of the audit was killed, so there is no verdict: run it again"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _inspect_all(batch: list[bytes]) -> list[Inspection | UnreadableBlock]:
    return [inspect(raw) for raw in batch]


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
