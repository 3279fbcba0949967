"""A client for Hyperledger Fabric's Gateway. Synchronous, and safe to share between threads."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gradledger_gateway.client import Channel, Contract, Gateway
    from gradledger_gateway.connection import Endpoint
    from gradledger_gateway.errors import (
        GatewayError,
        InvalidCommit,
        OutcomeUnknown,
        Refused,
        Rejected,
        Unavailable,
    )
    from gradledger_gateway.identity import Identity
    from gradledger_gateway.stages import Commit, Committed, Proposal, Status, Transaction
    from gradledger_gateway.streams import Checkpoint, Event, Stream

__all__ = [
    "Channel",
    "Checkpoint",
    "Commit",
    "Committed",
    "Contract",
    "Endpoint",
    "Event",
    "Gateway",
    "GatewayError",
    "Identity",
    "InvalidCommit",
    "OutcomeUnknown",
    "Proposal",
    "Refused",
    "Rejected",
    "Status",
    "Stream",
    "Transaction",
    "Unavailable",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """Import on first use, lightest module first: an offline audit never needs gRPC."""
        if name in __all__:
            for module in ("errors", "identity", "connection", "stages", "streams", "client"):
                if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                    return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
