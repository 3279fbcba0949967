"""The queries of Fabric's system chaincodes `qscc` and `cscc`. Each takes the channel's name first."""

from collections.abc import Callable, Sequence
from typing import Any

from fabric_protos.common import common_pb2, ledger_pb2
from fabric_protos.peer import transaction_pb2

from gradledger_chaincode.contract import ContractError
from gradledger_gateway import blocks
from gradledger_network.embedded.access import authorise
from gradledger_network.embedded.channel import Channel
from gradledger_network.embedded.errors import Denied
from gradledger_network.embedded.ledger import Placement

QUERY_CHAINCODES = ("qscc", "cscc")


def query(channel: Channel, chaincode: str, call: Sequence[bytes], creator: bytes) -> bytes:
    function, name, argument = (part.decode(errors="replace") for part in (*call, b"", b"", b"")[:3])
    resource = f"{chaincode}/{function}"
    if resource not in _QUERIES:
        raise ContractError(f"Requested function {function[:64]} not found.")
    if name != channel.name:
        raise ContractError(f"Invalid chain ID: a query sent to {channel.name} must name it")
    require_access(channel, resource, creator)
    return bytes(_QUERIES[resource](channel, argument).SerializeToString())


def require_access(channel: Channel, resource: str, creator: bytes) -> None:
    """System chaincodes apply the ACLs themselves, so their denial is a chaincode's refusal."""
    try:
        authorise(channel.config, channel.config.acl(resource), creator)
    except Denied as error:
        raise ContractError(str(error)) from None


def _chain_info(channel: Channel, _: str) -> Any:
    return ledger_pb2.BlockchainInfo(
        height=channel.ledger.height,
        currentBlockHash=blocks.header_hash(channel.head),
        previousBlockHash=channel.head.previous_hash,
    )


def _block_by_number(channel: Channel, number: str) -> Any:
    if not (number.isdecimal() and len(number) <= 20 and int(number) < channel.ledger.height):
        raise ContractError(
            f"Failed to get block number {number[:20]}: the height is {channel.ledger.height}"
        )
    return channel.ledger.block(int(number))


def _transaction(channel: Channel, tx_id: str) -> Any:
    number, position, code = _placement(channel, tx_id)
    envelope = common_pb2.Envelope.FromString(channel.ledger.block(number).data.data[position])
    return transaction_pb2.ProcessedTransaction(transactionEnvelope=envelope, validationCode=code)


def _placement(channel: Channel, tx_id: str) -> Placement:
    if (placement := channel.ledger.placement(tx_id)) is None:
        raise ContractError(f"no such transaction ID [{tx_id[:64]}] in index")
    return placement


_QUERIES: dict[str, Callable[[Channel, str], Any]] = {
    "qscc/GetChainInfo": _chain_info,
    "qscc/GetBlockByNumber": _block_by_number,
    "qscc/GetBlockByTxID": lambda channel, tx_id: channel.ledger.block(_placement(channel, tx_id).block),
    "qscc/GetTransactionByID": _transaction,
    "cscc/GetConfigBlock": lambda channel, _: channel.ledger.block(channel.config_number),
}
