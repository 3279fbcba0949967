"""Private values, in a file of their own so that a purge can rewrite all of it.

A row is found by the hashes that a block holds of its key and value. The ledger alone decides which rows are
live, so the two files need no common transaction, and a reader needs no snapshot.
"""

import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from gradledger_network.embedded import limits
from gradledger_network.embedded.database import open_database, transaction

SCHEMA = """
CREATE TABLE private (
    namespace TEXT NOT NULL, collection TEXT NOT NULL, key_hash BLOB NOT NULL, value_hash BLOB NOT NULL,
    key TEXT NOT NULL, value BLOB NOT NULL,
    tx_id TEXT NOT NULL,
    staged_at REAL  -- NULL once the transaction is known to be valid
);
CREATE UNIQUE INDEX by_hash ON private (namespace, collection, key_hash, value_hash, tx_id);
CREATE INDEX by_key ON private (namespace, collection, key);
CREATE INDEX by_age ON private (staged_at) WHERE staged_at IS NOT NULL;
"""


class PrivateValue(NamedTuple):
    namespace: str
    collection: str
    key_hash: bytes
    value_hash: bytes
    key: str
    value: bytes


class PrivateStore:
    """Shared by worker threads. A purge holds the lock for long, so the event loop must not call it."""

    def __init__(self, path: Path) -> None:
        # A write-ahead log would keep old values, and a temporary file would carry them out of the folder.
        self._db = open_database(path, SCHEMA, "journal_mode=DELETE", "secure_delete=ON", "temp_store=MEMORY")
        self._lock = threading.Lock()

    def stage(self, tx_id: str, values: Iterable[PrivateValue]) -> None:
        """Keep an endorsed transaction's values durably: it may be submitted after a restart."""
        now = time.time()
        with self._lock, transaction(self._db):
            self._db.executemany(
                "INSERT OR IGNORE INTO private VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                ((*value, tx_id, now) for value in values),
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

    def range(self, namespace: str, collection: str, start: str, end: str) -> list[PrivateValue]:
        """Every value held for these keys, live or not."""
        bound, ends = ("AND key < ?", (end,)) if end else ("", ())
        with self._lock:
            rows = self._db.execute(
                "SELECT DISTINCT namespace, collection, key_hash, value_hash, key, value FROM private"
                f" WHERE namespace = ? AND collection = ? AND key >= ? {bound} ORDER BY key",
                (namespace, collection, start, *ends),
            ).fetchall()
        return list(map(PrivateValue._make, rows))

    def erase(self, purges: Iterable[tuple[str, str, bytes, bytes]]) -> None:
        """Remove each (namespace, collection, key hash), sparing the hash of a value written since."""
        with self._lock:
            with transaction(self._db):
                self._db.executemany(
                    "DELETE FROM private"
                    " WHERE namespace = ? AND collection = ? AND key_hash = ? AND value_hash != ?",
                    purges,
                )
            self._db.execute("VACUUM")  # Secure deletion misses the copies that page splits leave behind.

    def drop_abandoned(self, is_valid: Callable[[str], bool]) -> None:
        """Forget values that were endorsed long ago and never committed as valid."""
        with self._lock, transaction(self._db):
            old = self._db.execute(
                "SELECT rowid, tx_id FROM private WHERE staged_at < ?", (time.time() - limits.STAGED_SECONDS,)
            ).fetchall()
            for row, tx_id in old:
                change = "UPDATE private SET staged_at = NULL" if is_valid(tx_id) else "DELETE FROM private"
                self._db.execute(f"{change} WHERE rowid = ?", (row,))

    def close(self) -> None:
        with self._lock:
            self._db.close()
