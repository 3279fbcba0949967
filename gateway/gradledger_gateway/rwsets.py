"""A transaction's read/write set as plain values, in one shape for public and private keys."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from hashlib import sha256
from typing import NamedTuple

from fabric_protos.ledger.rwset import rwset_pb2
from fabric_protos.ledger.rwset.kvrwset import kv_rwset_pb2

Version = tuple[int, int]
"""The block and the index of the transaction that last wrote a key."""

Read = tuple[str, Version | None]

KEY_POLICY = "VALIDATION_PARAMETER"
_EMPTY_VALUE_HASHES = (b"", sha256().digest())


class MerkleSummary(NamedTuple):
    degree: int
    level: int
    hashes: list[bytes]


class RangeRead(NamedTuple):
    start: str
    end: str
    exhausted: bool
    seen: list[Read] | MerkleSummary


class KeySet(NamedTuple):
    """What a transaction did to a chaincode's public keys (`collection` is empty) or to one collection.

    In a collection, a key is the hex SHA-256 of the private key, and a value is the private value's hash.
    """

    namespace: str
    collection: str
    reads: list[Read]
    ranges: list[RangeRead]
    writes: dict[str, bytes | None]  # None deletes
    policies: dict[str, bytes]  # key-level endorsement policies; empty clears one
    purges: Collection[str]


def key_sets(results: bytes) -> list[KeySet]:
    """Decode a `TxReadWriteSet`: each namespace's public keys, then its collections."""
    sets = []
    for namespace in rwset_pb2.TxReadWriteSet.FromString(results).ns_rwset:
        sets.append(_public(namespace))
        for collection in namespace.collection_hashed_rwset:
            sets.append(_private(namespace.namespace, collection))
    return sets


def _public(namespace: rwset_pb2.NsReadWriteSet) -> KeySet:
    keys = kv_rwset_pb2.KVRWSet.FromString(namespace.rwset)
    return KeySet(
        namespace.namespace,
        "",
        [(read.key, _version(read)) for read in keys.reads],
        [_range(query) for query in keys.range_queries_info],
        {write.key: None if write.is_delete else write.value or None for write in keys.writes},
        {write.key: _policy(write.entries) for write in keys.metadata_writes},
        [],
    )


def _private(namespace: str, collection: rwset_pb2.CollectionHashedReadWriteSet) -> KeySet:
    keys = kv_rwset_pb2.HashedRWSet.FromString(collection.hashed_rwset)
    return KeySet(
        namespace,
        collection.collection_name,
        [(read.key_hash.hex(), _version(read)) for read in keys.hashed_reads],
        [],
        {write.key_hash.hex(): _value_hash(write) for write in keys.hashed_writes},
        {write.key_hash.hex(): _policy(write.entries) for write in keys.metadata_writes},
        {write.key_hash.hex() for write in keys.hashed_writes if write.is_purge},
    )


def _version(read: kv_rwset_pb2.KVRead | kv_rwset_pb2.KVReadHash) -> Version | None:
    if not read.HasField("version"):
        return None
    version = read.version
    return version.block_num, version.tx_num


def _value_hash(write: kv_rwset_pb2.KVWriteHash) -> bytes | None:
    return None if write.is_delete or write.value_hash in _EMPTY_VALUE_HASHES else bytes(write.value_hash)


def _policy(entries: Iterable[kv_rwset_pb2.KVMetadataEntry]) -> bytes:
    return bytes({entry.name: entry.value for entry in entries}.get(KEY_POLICY, b""))


def _range(query: kv_rwset_pb2.RangeQueryInfo) -> RangeRead:
    seen: list[Read] | MerkleSummary
    if query.HasField("reads_merkle_hashes"):
        summary = query.reads_merkle_hashes
        seen = MerkleSummary(summary.max_degree, summary.max_level, list(summary.max_level_hashes))
    else:
        seen = [(read.key, _version(read)) for read in query.raw_reads.kv_reads]
    return RangeRead(query.start_key, query.end_key, query.itr_exhausted, seen)
