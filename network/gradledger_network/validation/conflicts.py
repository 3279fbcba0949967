"""Read conflicts, and the writes of the transactions that have none."""

from collections.abc import Sequence

from gradledger_gateway.blocks import Code
from gradledger_gateway.rwsets import KeySet, MerkleSummary, RangeRead
from gradledger_network.validation.definitions import Definition, read_definition
from gradledger_network.validation.ranges import summarise
from gradledger_network.validation.state import Entry, StateView, Write


class BlockState:
    """The state before a block, under the writes of its valid transactions so far."""

    def __init__(self, state: StateView, number: int) -> None:
        self.writes: list[Write] = []
        self._state = state
        self._number = number
        self._definitions: dict[str, Definition | None] = {}
        self._written: dict[tuple[str, str, str], Entry | None] = {}

    def definition(self, name: str) -> Definition | None:
        if name not in self._definitions:
            self._definitions[name] = read_definition(self._state, name)
        return self._definitions[name]

    def before(self, namespace: str, collection: str, key: str) -> Entry | None:
        """A key as the block found it. A collection's block_to_live makes even the hashes expire."""
        entry = self._state.get(namespace, collection, key)
        if entry and collection and (definition := self.definition(namespace)):
            settings = definition.collections.get(collection)
            if settings is not None and 0 < settings.block_to_live < self._number - entry.version[0] - 1:
                return None
        return entry

    def conflict(self, key_sets: Sequence[KeySet]) -> int:
        """VALID if all that a transaction read is still so."""
        for keys in key_sets:
            namespace, collection = keys.namespace, keys.collection
            for key, version in keys.reads:
                entry = self.before(namespace, collection, key)
                if (namespace, collection, key) in self._written or version != (entry and entry.version):
                    return int(Code.MVCC_READ_CONFLICT)
            for read in keys.ranges:
                if not self._range_holds(namespace, read):
                    return int(Code.PHANTOM_READ_CONFLICT)
        return int(Code.VALID)

    def write(self, position: int, key_sets: Sequence[KeySet]) -> None:
        version = self._number, position
        for namespace, collection, _, _, values, policies, purges in key_sets:
            for key in {**values, **policies}:
                old = self._now(namespace, collection, key)
                if key not in values and old is None:
                    continue  # a policy for a key that does not exist
                value = values.get(key, old.value if old else None)
                policy = policies.get(key, old.policy if old else b"")
                entry = None if value is None else Entry(value, version, policy)
                self._written[namespace, collection, key] = entry
                self.writes.append(Write(position, namespace, collection, key, entry, key in purges))

    def _now(self, namespace: str, collection: str, key: str) -> Entry | None:
        place = namespace, collection, key
        return self._written[place] if place in self._written else self.before(*place)

    def _range_holds(self, namespace: str, read: RangeRead) -> bool:
        # A reader that stopped early names the last key that it saw; nothing sorts between that and this.
        end = read.end + "\0" if read.end and not read.exhausted else read.end
        entries: dict[str, Entry | None] = dict(self._state.range(namespace, read.start, end))
        for (written_namespace, collection, key), entry in self._written.items():
            if (
                (written_namespace, collection) == (namespace, "")
                and read.start <= key
                and (not end or key < end)
            ):
                entries[key] = entry
        now = sorted((key, entry.version) for key, entry in entries.items() if entry)
        return read.seen == (
            summarise(now, read.seen.degree) if isinstance(read.seen, MerkleSummary) else now
        )
