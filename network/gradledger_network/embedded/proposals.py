"""A signed proposal, unpacked, and the messages that answer it."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from fabric_protos.common import common_pb2
from fabric_protos.peer import chaincode_pb2, proposal_pb2, proposal_response_pb2, transaction_pb2
from google.protobuf.message import DecodeError

from gradledger_gateway import Identity
from gradledger_gateway.messages import transaction_id
from gradledger_network.embedded.access import authenticate
from gradledger_network.embedded.errors import ProposalError


class Proposal:
    """Raises `DecodeError` if it is malformed. Nothing in it is trusted until `check` has passed."""

    def __init__(self, signed: Any) -> None:
        self._encoded, self._signature = signed.proposal_bytes, signed.signature
        proposal = proposal_pb2.Proposal.FromString(self._encoded)
        self._header = common_pb2.Header.FromString(proposal.header)
        self._channel_header = common_pb2.ChannelHeader.FromString(self._header.channel_header)
        self._signature_header = common_pb2.SignatureHeader.FromString(self._header.signature_header)
        extension = proposal_pb2.ChaincodeHeaderExtension.FromString(self._channel_header.extension)
        payload = proposal_pb2.ChaincodeProposalPayload.FromString(proposal.payload)
        invocation = chaincode_pb2.ChaincodeInvocationSpec.FromString(payload.input)
        self._public_payload = proposal_pb2.ChaincodeProposalPayload(input=payload.input).SerializeToString()
        self.size = len(self._encoded)
        self.tx_id: str = self._channel_header.tx_id
        self.channel: str = self._channel_header.channel_id
        self.creator: bytes = self._signature_header.creator
        self.chaincode: str = extension.chaincode_id.name
        self.call: list[bytes] = list(invocation.chaincode_spec.input.args)
        self.transient: Mapping[str, bytes] = payload.TransientMap
        if not self.chaincode:
            raise DecodeError("the proposal names no chaincode")

    def check(self) -> None:
        """That it is well formed and that its creator signed it."""
        header, nonce = self._channel_header, self._signature_header.nonce
        if (
            header.type not in (common_pb2.ENDORSER_TRANSACTION, common_pb2.CONFIG)
            or header.epoch
            or not nonce
        ):
            raise ProposalError("error validating proposal: its type, epoch or nonce is wrong")
        if self.tx_id != transaction_id(nonce, self.creator):
            raise ProposalError("error validating proposal: incorrectly computed txid")
        authenticate(self.creator, self._signature, self._encoded)

    def response_payload(self, action: Any) -> bytes:
        """What an endorser signs: a `ChaincodeAction`, tied to this proposal without its transient data."""
        header = self._header
        digest = sha256(header.channel_header + header.signature_header + self._public_payload).digest()
        payload: bytes = proposal_response_pb2.ProposalResponsePayload(
            proposal_hash=digest, extension=action.SerializeToString()
        ).SerializeToString()
        return payload

    def prepared(self, response_payload: bytes, endorsers: Iterable[Identity]) -> bytes:
        """The endorsed transaction, for its creator to sign."""
        action = transaction_pb2.ChaincodeActionPayload(chaincode_proposal_payload=self._public_payload)
        action.action.proposal_response_payload = response_payload
        action.action.endorsements.extend(endorsement(each, response_payload) for each in endorsers)
        transaction = transaction_pb2.Transaction()
        transaction.actions.add(header=self._header.signature_header, payload=action.SerializeToString())
        payload: bytes = common_pb2.Payload(
            header=self._header, data=transaction.SerializeToString()
        ).SerializeToString()
        return payload


def endorsement(peer: Identity, response_payload: bytes) -> Any:
    signature = peer.sign(response_payload + peer.serialized)
    return proposal_response_pb2.Endorsement(endorser=peer.serialized, signature=signature)
