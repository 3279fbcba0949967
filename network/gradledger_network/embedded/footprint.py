"""What a simulation read and would write, and its encoding as Fabric's read/write set."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from fabric_protos.ledger.rwset import rwset_pb2
from fabric_protos.ledger.rwset.kvrwset import kv_rwset_pb2

from gradledger_gateway.rwsets import Read, Version
from gradledger_network.embedded.private import PrivateValue
from gradledger_network.validation.ranges import query_reads, summarise

MERKLE_DEGREE = 50


@dataclass
class RangeSeen:
    start: str
    end: str
    reads: list[Read] = field(default_factory=list)
    exhausted: bool = False


@dataclass
class Keys:
    """One chaincode's public keys, or one of its collections. Writing an empty value deletes."""

    reads: dict[str, Version | None] = field(default_factory=dict)
    writes: dict[str, bytes] = field(default_factory=dict)
    ranges: list[RangeSeen] = field(default_factory=list)
    purges: set[str] = field(default_factory=set)


class Footprint(defaultdict[tuple[str, str], Keys]):
    """By namespace and collection. Everything is encoded in sorted order, so that endorsers agree."""

    def __init__(self) -> None:
        super().__init__(Keys)

    def encode(self) -> bytes:
        results = rwset_pb2.TxReadWriteSet()
        for (namespace, collection), keys in sorted(self.items()):
            if not results.ns_rwset or results.ns_rwset[-1].namespace != namespace:
                results.ns_rwset.add(namespace=namespace)
            if collection:
                results.ns_rwset[-1].collection_hashed_rwset.add(
                    collection_name=collection,
                    hashed_rwset=_hashed(keys),
                    pvt_rwset_hash=sha256(encode_writes(keys.writes)).digest() if keys.writes else b"",
                )
            else:
                results.ns_rwset[-1].rwset = _public(keys)
        encoded: bytes = results.SerializeToString()
        return encoded

    def private_values(self) -> Iterator[PrivateValue]:
        for (namespace, collection), keys in self.items():
            for key, value in keys.writes.items():
                if collection and key not in keys.purges:
                    yield PrivateValue(namespace, collection, key_hash(key), _value_hash(value), key, value)


def key_hash(key: str) -> bytes:
    return sha256(key.encode()).digest()


def encode_writes(writes: Mapping[str, bytes]) -> bytes:
    encoded = kv_rwset_pb2.KVRWSet()
    for key, value in sorted(writes.items()):
        encoded.writes.add(key=key, value=value, is_delete=not value)
    return bytes(encoded.SerializeToString())


def _public(keys: Keys) -> bytes:
    encoded = kv_rwset_pb2.KVRWSet()
    for key, version in sorted(keys.reads.items()):
        encoded.reads.add(key=key, version=_version(version))
    for seen in keys.ranges:
        end = seen.end if seen.exhausted else seen.reads[-1][0]
        query = encoded.range_queries_info.add(
            start_key=seen.start, end_key=end, itr_exhausted=seen.exhausted
        )
        if summary := summarise(seen.reads, MERKLE_DEGREE):
            query.reads_merkle_hashes.max_degree = summary.degree
            query.reads_merkle_hashes.max_level = summary.level
            query.reads_merkle_hashes.max_level_hashes.extend(summary.hashes)
        elif seen.reads:
            query.raw_reads.CopyFrom(query_reads(seen.reads))
    return bytes(encoded.SerializeToString()) + encode_writes(keys.writes)


def _hashed(keys: Keys) -> bytes:
    encoded = kv_rwset_pb2.HashedRWSet()
    for key, version in sorted(keys.reads.items()):
        encoded.hashed_reads.add(key_hash=key_hash(key), version=_version(version))
    for key, value in sorted(keys.writes.items()):
        encoded.hashed_writes.add(
            key_hash=key_hash(key),
            value_hash=_value_hash(value),
            is_delete=not value,
            is_purge=key in keys.purges,
        )
    return bytes(encoded.SerializeToString())


def _value_hash(value: bytes) -> bytes:
    return value and sha256(value).digest()


def _version(version: Version | None) -> Any:
    return version and kv_rwset_pb2.Version(block_num=version[0], tx_num=version[1])
