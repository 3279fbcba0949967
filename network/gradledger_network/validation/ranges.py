"""The Merkle summary that stands for a long range read."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import sha256

from fabric_protos.ledger.rwset.kvrwset import kv_rwset_pb2

from gradledger_gateway.rwsets import MerkleSummary, Read


def query_reads(reads: Sequence[Read]) -> kv_rwset_pb2.QueryReads:
    return kv_rwset_pb2.QueryReads(
        kv_reads=[
            {"key": key, "version": version and {"block_num": version[0], "tx_num": version[1]}}
            for key, version in reads
        ]
    )


def summarise(reads: Sequence[Read], degree: int) -> MerkleSummary | None:
    """None where Fabric would list the reads themselves. Each node has up to `degree` + 1 children."""
    if degree < 2 or len(reads) <= degree:
        return None
    width = degree + 1
    hashes = [
        sha256(query_reads(reads[start : start + width]).SerializeToString()).digest()
        for start in range(0, len(reads), width)
    ]
    level = 1
    while len(hashes) > degree:
        groups = [hashes[start : start + width] for start in range(0, len(hashes), width)]
        # A lone last child moves up unhashed.
        hashes = [sha256(b"".join(group)).digest() if len(group) > 1 else group[0] for group in groups]
        level += 1
    return MerkleSummary(degree, level, hashes)
