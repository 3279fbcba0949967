"""Verify a channel's history from an export alone: no network, no key, and no trust in the export."""

from gradledger.audit.replay import Rules, audit
from gradledger.audit.report import Finding, Report, TransactionResult

__all__ = ["Finding", "Report", "Rules", "TransactionResult", "audit"]
