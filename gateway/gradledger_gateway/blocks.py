"""Fabric blocks: their hashes, and their transactions decoded on demand. Nothing here is verified."""

from __future__ import annotations

from functools import cached_property
from hashlib import sha256

from fabric_protos.common import common_pb2
from fabric_protos.peer import (
    chaincode_event_pb2,
    chaincode_pb2,
    proposal_pb2,
    proposal_response_pb2,
    transaction_pb2,
)
from google.protobuf.message import DecodeError

from gradledger_gateway.rwsets import KeySet, key_sets

Code = transaction_pb2.TxValidationCode
CODE_NAMES: dict[int, str] = {number: name for name, number in Code.items()}


def der(tag: int, content: bytes) -> bytes:
    """One ASN.1 element."""
    size = len(content)
    if size < 128:
        return bytes([tag, size]) + content
    length = size.to_bytes((size.bit_length() + 7) // 8)
    return bytes([tag, 128 + len(length)]) + length + content


def header_bytes(header: common_pb2.BlockHeader) -> bytes:
    """The form of a header that orderers sign and the next block hashes."""
    number = header.number.to_bytes(header.number.bit_length() // 8 + 1)
    return der(0x30, der(2, number) + der(4, header.previous_hash) + der(4, header.data_hash))


def header_hash(header: common_pb2.BlockHeader) -> bytes:
    return sha256(header_bytes(header)).digest()


def data_hash(data: common_pb2.BlockData) -> bytes:
    """The hash of the envelopes, joined without lengths: it does not fix where each one ends."""
    return sha256(b"".join(data.data)).digest()


def metadata(block: common_pb2.Block, index: int) -> bytes:
    entries = block.metadata.metadata
    return bytes(entries[index]) if index < len(entries) else b""


def stored_codes(block: common_pb2.Block) -> bytes:
    """A peer's validation codes, one byte a transaction. Nobody signs them."""
    return metadata(block, common_pb2.TRANSACTIONS_FILTER)


def is_config(block: common_pb2.Block) -> bool:
    try:
        return len(block.data.data) == 1 and TransactionView(block.data.data[0]).type == common_pb2.CONFIG
    except DecodeError:
        return False


class TransactionView:
    """One envelope. Each layer is decoded once, when first read, and raises `DecodeError` if malformed.

    A valid endorser transaction may still have malformed `args`: no peer decodes them.
    """

    def __init__(self, raw: bytes) -> None:
        self.raw = raw

    @cached_property
    def envelope(self) -> common_pb2.Envelope:
        return common_pb2.Envelope.FromString(self.raw)

    @cached_property
    def payload(self) -> common_pb2.Payload:
        return common_pb2.Payload.FromString(self.envelope.payload)

    @cached_property
    def channel_header(self) -> common_pb2.ChannelHeader:
        return common_pb2.ChannelHeader.FromString(self.payload.header.channel_header)

    @cached_property
    def signature_header(self) -> common_pb2.SignatureHeader:
        return common_pb2.SignatureHeader.FromString(self.payload.header.signature_header)

    @property
    def tx_id(self) -> str:
        """The id that the header claims; empty if it has none or cannot be read."""
        try:
            return str(self.channel_header.tx_id)
        except DecodeError:
            return ""

    @property
    def type(self) -> int:
        return int(self.channel_header.type)

    @property
    def creator(self) -> bytes:
        """A serialized identity."""
        return bytes(self.signature_header.creator)

    @cached_property
    def actions(self) -> list[transaction_pb2.TransactionAction]:
        return list(transaction_pb2.Transaction.FromString(self.payload.data).actions)

    @cached_property
    def action_payload(self) -> transaction_pb2.ChaincodeActionPayload:
        if len(self.actions) != 1:
            raise DecodeError(f"a transaction has one action, not {len(self.actions)}")
        return transaction_pb2.ChaincodeActionPayload.FromString(self.actions[0].payload)

    @cached_property
    def response_payload(self) -> proposal_response_pb2.ProposalResponsePayload:
        return proposal_response_pb2.ProposalResponsePayload.FromString(
            self.action_payload.action.proposal_response_payload
        )

    @cached_property
    def action(self) -> proposal_pb2.ChaincodeAction:
        """What the endorsers signed: the response, the event and the read/write set."""
        return proposal_pb2.ChaincodeAction.FromString(self.response_payload.extension)

    @property
    def chaincode(self) -> str:
        return str(self.action.chaincode_id.name)

    @property
    def endorsers(self) -> list[bytes]:
        """The serialized identities that claim to have endorsed."""
        return [endorsement.endorser for endorsement in self.action_payload.action.endorsements]

    @cached_property
    def args(self) -> list[bytes]:
        """The function's name, then its arguments."""
        proposal = proposal_pb2.ChaincodeProposalPayload.FromString(
            self.action_payload.chaincode_proposal_payload
        )
        return list(
            chaincode_pb2.ChaincodeInvocationSpec.FromString(proposal.input).chaincode_spec.input.args
        )

    @cached_property
    def event(self) -> chaincode_event_pb2.ChaincodeEvent | None:
        events = self.action.events
        return chaincode_event_pb2.ChaincodeEvent.FromString(events) if events else None

    @cached_property
    def key_sets(self) -> list[KeySet]:
        return key_sets(self.action.results)


def transactions(block: common_pb2.Block) -> list[TransactionView]:
    return [TransactionView(raw) for raw in block.data.data]
