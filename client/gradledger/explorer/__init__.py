"""An audited ledger as pages: served on loopback, or written as one report."""

from gradledger.explorer.server import Explorer, explore
from gradledger.explorer.views import write_report

__all__ = ["Explorer", "explore", "write_report"]
