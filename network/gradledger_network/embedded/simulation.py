"""A contract's `State` on one peer, under Fabric's rules. It records what is touched and changes nothing."""

from collections.abc import Iterator
from itertools import islice

from gradledger_chaincode.contract import Change, StateError
from gradledger_network.embedded.access import in_collection
from gradledger_network.embedded.footprint import Footprint, RangeSeen, key_hash
from gradledger_network.embedded.ledger import LedgerView
from gradledger_network.embedded.private import PrivateStore
from gradledger_network.validation.config import ChannelConfig
from gradledger_network.validation.definitions import IMPLICIT_COLLECTION, LIFECYCLE, Definition


class Simulation:
    """`creator` and `peer` are serialized identities."""

    def __init__(
        self,
        ledger: LedgerView,
        private: PrivateStore,
        config: ChannelConfig,
        definition: Definition,
        creator: bytes,
        peer: bytes,
    ) -> None:
        self.footprint = Footprint()
        self.collections_read: set[str] = set()
        self.config = config
        self._ledger = ledger
        self._private = private
        self._definition = definition
        self._namespace = definition.name
        self._creator = creator
        self._peer = peer
        self._public = self.footprint[self._namespace, ""]
        self._read_only_because = ""
        if self._namespace != LIFECYCLE:  # An upgrade must invalidate what was endorsed before it.
            self._read(LIFECYCLE, "", f"namespaces/fields/{self._namespace}/Sequence")

    def get(self, key: str) -> bytes | None:
        return self._read(self._namespace, "", key)

    def put(self, key: str, value: bytes) -> None:
        self._write("", key, value)

    def delete(self, key: str) -> None:
        self._write("", key, b"")

    def range(self, start: str, end: str) -> Iterator[tuple[str, bytes]]:
        self._public.ranges.append(seen := RangeSeen(start, end))
        for key, entry in self._ledger.range(self._namespace, start, end):
            seen.reads.append((key, entry.version))
            yield key, entry.value
        seen.exhausted = True

    def page(self, start: str, end: str, size: int) -> list[tuple[str, bytes]]:
        self._forbid_writes("a paginated query")
        rows = islice(self._ledger.range(self._namespace, start, end), size)
        return [(key, entry.value) for key, entry in rows]

    def history(self, key: str) -> Iterator[Change]:
        return self._ledger.history(self._namespace, key)

    def get_private(self, collection: str, key: str) -> bytes | None:
        self._require_member(collection, "read")
        self.collections_read.add(collection)
        if (value_hash := self.private_hash(collection, key)) is None:
            return None
        if self._peer_holds(collection) and (
            found := self._private.find(self._namespace, collection, key_hash(key), value_hash)
        ):
            return found.value
        raise StateError(f"private data matching public hash version is not available in {collection}")

    def private_hash(self, collection: str, key: str) -> bytes | None:
        self._require_defined(collection)
        return self._read(self._namespace, collection, key)

    def put_private(self, collection: str, key: str, value: bytes) -> None:
        self._require_member(collection, "write")
        self._write(collection, key, value)

    def purge_private(self, collection: str, key: str) -> None:
        self.put_private(collection, key, b"")
        self.footprint[self._namespace, collection].purges.add(key)

    def private_range(self, collection: str, start: str, end: str) -> Iterator[tuple[str, bytes]]:
        self._require_member(collection, "read")
        self._forbid_writes("a query on private data")
        self.collections_read.add(collection)
        held = (
            self._private.range(self._namespace, collection, start, end)
            if self._peer_holds(collection)
            else []
        )
        return (
            (each.key, each.value)
            for each in held
            if (entry := self._ledger.get(self._namespace, collection, each.key_hash.hex()))
            and entry.value == each.value_hash
        )

    def _read(self, namespace: str, collection: str, key: str) -> bytes | None:
        entry = self._ledger.get(namespace, collection, key_hash(key).hex() if collection else key)
        self.footprint[namespace, collection].reads[key] = entry and entry.version
        return entry and entry.value

    def _write(self, collection: str, key: str, value: bytes) -> None:
        if self._read_only_because:
            raise StateError(f"writes are not allowed after {self._read_only_because}")
        if not key:
            raise StateError("a key must not be empty")
        keys = self.footprint[self._namespace, collection]
        keys.writes[key] = value
        keys.purges.discard(key)

    def _forbid_writes(self, query: str) -> None:
        """Validation cannot repeat such a query, so no write may depend on it."""
        if any(keys.writes for keys in self.footprint.values()):
            raise StateError(f"{query} is supported only in a read-only transaction")
        self._read_only_because = query

    def _peer_holds(self, collection: str) -> bool:
        return in_collection(self.config, self._definition, collection, self._peer)

    def _require_defined(self, collection: str) -> None:
        implicit = collection.startswith(IMPLICIT_COLLECTION)
        if not implicit and collection not in self._definition.collections:
            raise StateError(f"collection {self._namespace}/{collection} could not be found")

    def _require_member(self, collection: str, access: str) -> None:
        self._require_defined(collection)
        settings = self._definition.collections.get(collection)
        guarded = settings is not None and getattr(settings, f"member_only_{access}")
        if guarded and not in_collection(self.config, self._definition, collection, self._creator):
            raise StateError(
                f"tx creator does not have {access} access: not a member of collection {collection}"
            )
