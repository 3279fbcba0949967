"""The contracts, and the shim that serves them to a Fabric peer."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from gradledger_chaincode.contract import Contract

CHAINCODES = ("learning", "analytics")


def load_contract(name: str) -> "Contract":
    """Import one of `CHAINCODES` on demand, so that `learning` never pays for the analytics libraries."""
    return cast("Contract", import_module(f"{__name__}.{name}.contract").contract)
