"""The world state, as the validator reads and writes it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from sortedcontainers import SortedDict

from gradledger_gateway.rwsets import Version


class Entry(NamedTuple):
    value: bytes
    version: Version
    policy: bytes = b""  # the key's own endorsement policy


class Write(NamedTuple):
    """A change by a valid transaction. In a collection, key and value are hashes, as in `KeySet`."""

    position: int  # of the transaction in its block
    namespace: str
    collection: str
    key: str
    entry: Entry | None  # None deletes
    purge: bool


class StateView(Protocol):
    """The state between two blocks. `collection` is empty for public keys."""

    def get(self, namespace: str, collection: str, key: str) -> Entry | None: ...

    def range(self, namespace: str, start: str, end: str) -> Iterable[tuple[str, Entry]]:
        """Public keys from `start` up to but excluding `end` (empty: no end), by code point."""
        ...

    def has_transaction(self, tx_id: str) -> bool:
        """Whether an earlier block used this id, validly or not."""
        ...


class MemoryState:
    """A `StateView` for replaying a chain."""

    def __init__(self) -> None:
        self._tables: defaultdict[tuple[str, str], SortedDict[str, Entry]] = defaultdict(SortedDict)
        self._tx_ids: set[str] = set()

    def get(self, namespace: str, collection: str, key: str) -> Entry | None:
        table = self._tables.get((namespace, collection))
        return None if table is None else table.get(key)

    def range(self, namespace: str, start: str = "", end: str = "") -> Iterator[tuple[str, Entry]]:
        table = self._tables[namespace, ""]
        return ((key, table[key]) for key in table.irange(start, end or None, inclusive=(True, False)))

    def has_transaction(self, tx_id: str) -> bool:
        return tx_id in self._tx_ids

    def apply(self, writes: Iterable[Write], tx_ids: Iterable[str]) -> None:
        for _, namespace, collection, key, entry, _ in writes:
            if entry is None:
                self._tables[namespace, collection].pop(key, None)
            else:
                self._tables[namespace, collection][key] = entry
        self._tx_ids.update(tx_ids)
