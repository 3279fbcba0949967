"""A channel's blocks and world state in one SQLite file. A block and its effects commit together."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from fabric_protos.common import common_pb2

from gradledger_chaincode.contract import Change
from gradledger_network.embedded.database import BATCH, open_database, transaction
from gradledger_network.embedded.private import Purge
from gradledger_network.validation.definitions import LIFECYCLE
from gradledger_network.validation.state import Entry
from gradledger_network.validation.validator import ValidatedBlock

SCHEMA = """
CREATE TABLE blocks (number INTEGER PRIMARY KEY, block BLOB NOT NULL);
CREATE TABLE transactions (
    tx_id TEXT PRIMARY KEY, block INTEGER NOT NULL, position INTEGER NOT NULL, code INTEGER NOT NULL
) WITHOUT ROWID;
-- A deleted key keeps its row, with no value. In a collection, keys and values are hashes.
CREATE TABLE state (
    namespace TEXT NOT NULL, collection TEXT NOT NULL, key TEXT NOT NULL,
    block INTEGER NOT NULL, position INTEGER NOT NULL, tx_id TEXT NOT NULL, policy BLOB NOT NULL, value BLOB,
    UNIQUE (namespace, collection, key)
);
-- Only what was overwritten, since most keys are written once.
CREATE TABLE history (namespace TEXT NOT NULL, key TEXT NOT NULL, tx_id TEXT NOT NULL, value BLOB);
CREATE INDEX history_by_key ON history (namespace, key);
CREATE TRIGGER keep_history AFTER UPDATE ON state WHEN old.collection = '' BEGIN
    INSERT INTO history VALUES (old.namespace, old.key, old.tx_id, old.value);
END;
-- Purges whose values may still be on disk.
CREATE TABLE purges (
    block INTEGER NOT NULL, time REAL NOT NULL,
    namespace TEXT NOT NULL, collection TEXT NOT NULL, key TEXT NOT NULL
);
"""
_AFTER_EVERY_ROW = 2**63 - 1


class Placement(NamedTuple):
    block: int
    position: int
    code: int


class LedgerView:
    """Reads on one connection. It is the validator's `StateView`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, namespace: str, collection: str, key: str) -> Entry | None:
        row = self._db.execute(
            "SELECT value, block, position, policy FROM state"
            " WHERE namespace = ? AND collection = ? AND key = ?",
            (namespace, collection, key),
        ).fetchone()
        return None if row is None or row[0] is None else Entry(row[0], row[1:3], row[3])

    def range(self, namespace: str, start: str, end: str) -> Iterator[tuple[str, Entry]]:
        bound, ends = ("AND key < ?", (end,)) if end else ("", ())
        while True:
            rows = self._db.execute(
                "SELECT key, value, block, position, policy FROM state"
                f" WHERE namespace = ? AND collection = '' AND key >= ? {bound} AND value IS NOT NULL"
                f" ORDER BY key LIMIT {BATCH}",
                (namespace, start, *ends),
            ).fetchall()
            for key, value, block, position, policy in rows:
                yield key, Entry(value, (block, position), policy)
            if len(rows) < BATCH:
                return
            start = rows[-1][0] + "\0"

    def history(self, namespace: str, key: str) -> Iterator[Change]:
        """Newest first."""
        rows = self._db.execute(
            "SELECT ?, tx_id, value FROM state WHERE namespace = ? AND collection = '' AND key = ?",
            (_AFTER_EVERY_ROW, namespace, key),
        ).fetchall()
        while rows:
            yield from (Change(tx_id, value) for _, tx_id, value in rows)
            rows = self._db.execute(
                "SELECT rowid, tx_id, value FROM history WHERE namespace = ? AND key = ? AND rowid < ?"
                f" ORDER BY rowid DESC LIMIT {BATCH}",
                (namespace, key, rows[-1][0]),
            ).fetchall()

    def has_transaction(self, tx_id: str) -> bool:
        return self.placement(tx_id) is not None

    def placement(self, tx_id: str) -> Placement | None:
        """Where the id was first used. Any later use is a duplicate."""
        query = "SELECT block, position, code FROM transactions WHERE tx_id = ?"
        row = self._db.execute(query, (tx_id,)).fetchone()
        return None if row is None else Placement(*row)

    def block(self, number: int) -> Any:
        """A block below the ledger's height."""
        (encoded,) = self._db.execute("SELECT block FROM blocks WHERE number = ?", (number,)).fetchone()
        return common_pb2.Block.FromString(encoded)

    def pending_purges(self) -> list[Purge]:
        rows = self._db.execute(
            "SELECT namespace, collection, key, time, coalesce(value, x'')"
            " FROM purges JOIN state USING (namespace, collection, key)"
        )
        return [Purge(namespace, name, bytes.fromhex(key), *rest) for namespace, name, key, *rest in rows]


class Ledger(LedgerView):
    """The one writer, which belongs to the event loop. Other threads take a `snapshot`."""

    def __init__(self, path: Path) -> None:
        super().__init__(open_database(path, SCHEMA, "journal_mode=WAL", f"journal_size_limit={2**25}"))
        self._path = path
        self._readers: SimpleQueue[sqlite3.Connection] = SimpleQueue()
        self._definitions: dict[str, Entry] = {}
        self.height: int = self._db.execute("SELECT coalesce(max(number) + 1, 0) FROM blocks").fetchone()[0]

    def get(self, namespace: str, collection: str, key: str) -> Entry | None:
        """Every endorsement and every block reads its chaincode's definition, so those keys are kept."""
        if namespace != LIFECYCLE or collection:
            return super().get(namespace, collection, key)
        if key not in self._definitions and (entry := super().get(namespace, collection, key)):
            self._definitions[key] = entry
        return self._definitions.get(key)

    def append(self, validated: ValidatedBlock) -> None:
        """Return once the block is on disk. After an error, nothing has changed."""
        db, number, tx_ids = self._db, validated.number, validated.tx_ids
        with transaction(db):
            db.execute("INSERT INTO blocks VALUES (?, ?)", (number, validated.block.SerializeToString()))
            db.executemany(
                "INSERT OR IGNORE INTO transactions VALUES (?, ?, ?, ?)",
                [(tx_id, number, at, validated.codes[at]) for at, tx_id in enumerate(tx_ids) if tx_id],
            )
            for position, namespace, collection, key, entry, purge in validated.writes:
                policy, value = (entry.policy, entry.value) if entry else (b"", None)
                db.execute(
                    "INSERT INTO state VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
                    " ON CONFLICT (namespace, collection, key)"
                    " DO UPDATE SET block = excluded.block, position = excluded.position,"
                    " tx_id = excluded.tx_id, policy = excluded.policy, value = excluded.value",
                    (namespace, collection, key, number, position, tx_ids[position], policy, value),
                )
                if purge:
                    row = number, time.time(), namespace, collection, key
                    db.execute("INSERT INTO purges VALUES (?, ?, ?, ?, ?)", row)
                if namespace == LIFECYCLE:
                    self._definitions.clear()
        self.height += 1

    def finish_purges(self, height: int) -> None:
        self._db.execute("DELETE FROM purges WHERE block < ?", (height,))

    @contextmanager
    def snapshot(self) -> Iterator[LedgerView]:
        """One consistent state, however many blocks commit meanwhile."""
        try:
            db = self._readers.get_nowait()
        except Empty:
            db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        try:
            with transaction(db):
                yield LedgerView(db)
        finally:
            self._readers.put(db)

    def close(self) -> None:
        while not self._readers.empty():
            self._readers.get().close()
        self._db.close()
