"""Private values, in a file of their own so that a purge can rewrite all of it.

A row is found by the hashes that a block holds of its key and value. The ledger alone decides which rows are
live, so the two files need no common transaction, and a reader needs no snapshot.
"""

import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gradledger_network.embedded import limits
from gradledger_network.embedded.database import BATCH, open_database, transaction
from gradledger_network.validation.envelopes import VALID

SCHEMA = """
CREATE TABLE private (
    namespace TEXT NOT NULL, collection TEXT NOT NULL, key_hash BLOB NOT NULL, value_hash BLOB NOT NULL,
    key TEXT NOT NULL, value BLOB NOT NULL, tx_id TEXT NOT NULL
);
CREATE UNIQUE INDEX by_hash ON private (namespace, collection, key_hash, value_hash, tx_id);
CREATE INDEX by_key ON private (namespace, collection, key, value_hash);
-- Endorsed transactions whose fate is not yet known here.
CREATE TABLE staged (tx_id TEXT PRIMARY KEY, time REAL NOT NULL) WITHOUT ROWID;
"""


class PrivateValue(NamedTuple):
    namespace: str
    collection: str
    key_hash: bytes
    value_hash: bytes
    key: str
    value: bytes


class Purge(NamedTuple):
    namespace: str
    collection: str
    key_hash: bytes
    time: float
    live_hash: bytes  # of a value written since, if there is one


class PrivateStore:
    """Shared by worker threads. A purge holds the lock for long, so the event loop must not call it."""

    def __init__(self, path: Path) -> None:
        # A write-ahead log would keep old values, and a temporary file would carry them out of the folder.
        self._db = open_database(path, SCHEMA, "journal_mode=DELETE", "secure_delete=ON", "temp_store=MEMORY")
        self._lock = threading.Lock()

    def stage(self, tx_id: str, values: Iterable[PrivateValue]) -> None:
        """Keep an endorsed transaction's values durably: it may be submitted after a restart."""
        with self._lock, transaction(self._db):
            self._db.execute("INSERT OR REPLACE INTO staged VALUES (?, ?)", (tx_id, time.time()))
            self._db.executemany(
                "INSERT OR IGNORE INTO private VALUES (?, ?, ?, ?, ?, ?, ?)",
                ((*value, tx_id) for value in values),
            )

    def find(
        self, namespace: str, collection: str, key_hash: bytes, value_hash: bytes
    ) -> PrivateValue | None:
        with self._lock:
            row = self._db.execute(
                "SELECT namespace, collection, key_hash, value_hash, key, value FROM private"
                " WHERE namespace = ? AND collection = ? AND key_hash = ? AND value_hash = ? LIMIT 1",
                (namespace, collection, key_hash, value_hash),
            ).fetchone()
        return row and PrivateValue(*row)

    def range(self, namespace: str, collection: str, start: str, end: str) -> Iterator[PrivateValue]:
        """Every value held for these keys, live or not."""
        bound, ends = ("AND key < ?", (end,)) if end else ("", ())
        after = start, b""
        while True:
            with self._lock:
                rows = self._db.execute(
                    "SELECT namespace, collection, key_hash, value_hash, key, value FROM private"
                    f" WHERE namespace = ? AND collection = ? AND (key, value_hash) > (?, ?) {bound}"
                    f" GROUP BY key, value_hash ORDER BY key, value_hash LIMIT {BATCH}",
                    (namespace, collection, *after, *ends),
                ).fetchall()
            values = list(map(PrivateValue._make, rows))
            yield from values
            if len(values) < BATCH:
                return
            after = values[-1].key, values[-1].value_hash

    def erase(self, purges: Iterable[Purge]) -> None:
        """Remove every value of these keys, except those written or endorsed since their purge."""
        with self._lock:
            with transaction(self._db):
                self._db.executemany(
                    "DELETE FROM private WHERE namespace = ? AND collection = ? AND key_hash = ?"
                    " AND NOT EXISTS (SELECT 1 FROM staged WHERE staged.tx_id = private.tx_id AND time > ?)"
                    " AND value_hash != ?",
                    purges,
                )
            self._db.execute("VACUUM")  # Secure deletion misses the copies that page splits leave behind.

    def settle(self, code_of: Callable[[str], int | None]) -> None:
        """Forget the values of transactions that proved invalid, or that were never submitted."""
        with self._lock, transaction(self._db):
            lost = []
            for tx_id, staged in self._db.execute("SELECT tx_id, time FROM staged").fetchall():
                code = code_of(tx_id)
                if code is not None or time.time() - staged > limits.STAGED_SECONDS:
                    self._db.execute("DELETE FROM staged WHERE tx_id = ?", (tx_id,))
                    lost += [] if code == VALID else [tx_id]
            if lost:
                query = "DELETE FROM private WHERE tx_id IN (SELECT value FROM json_each(?))"
                self._db.execute(query, (json.dumps(lost),))

    def close(self) -> None:
        with self._lock:
            self._db.close()
