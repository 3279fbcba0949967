"""Digests that name what a result was made from."""

import hashlib
import json
from typing import Any

import polars as pl


def table_digest(table: pl.DataFrame) -> str:
    """SHA-256 of the table as CSV, which is the same whatever file format it was read from."""
    return hashlib.sha256(table.write_csv().encode()).hexdigest()


def document_digest(document: Any) -> str:
    """SHA-256 of compact JSON with sorted keys."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
