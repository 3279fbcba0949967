"""Signed Fabric messages."""

import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

from fabric_protos.common import common_pb2
from fabric_protos.peer import chaincode_pb2, proposal_pb2

from gradledger_gateway.identity import Identity

NONCE_BYTES = 24


def transaction_id(nonce: bytes, creator: bytes) -> str:
    return hashlib.sha256(nonce + creator).hexdigest()


def new_header(identity: Identity, kind: int, channel: str, **fields: bytes) -> tuple[str, Any]:
    """A fresh transaction id, and the `Header` that carries it."""
    nonce = os.urandom(NONCE_BYTES)
    tx_id = transaction_id(nonce, identity.serialized)
    channel_header = common_pb2.ChannelHeader(type=kind, channel_id=channel, tx_id=tx_id, **fields)
    channel_header.timestamp.seconds, channel_header.timestamp.nanos = divmod(time.time_ns(), 10**9)
    signature_header = common_pb2.SignatureHeader(creator=identity.serialized, nonce=nonce)
    return tx_id, common_pb2.Header(
        channel_header=channel_header.SerializeToString(),
        signature_header=signature_header.SerializeToString(),
    )


def signed_envelope(identity: Identity, kind: int, channel: str, data: bytes, **fields: bytes) -> Any:
    """An `Envelope` around `data`. `fields` go into its channel header."""
    _, header = new_header(identity, kind, channel, **fields)
    payload = common_pb2.Payload(header=header, data=data).SerializeToString()
    return common_pb2.Envelope(payload=payload, signature=identity.sign(payload))


def signed_proposal(
    identity: Identity,
    channel: str,
    chaincode: str,
    call: Iterable[bytes | str],
    transient: Mapping[str, bytes] | None = None,
) -> tuple[str, Any]:
    """The id and `SignedProposal` of `call`: a function's name, then its arguments."""
    extension = proposal_pb2.ChaincodeHeaderExtension()
    extension.chaincode_id.name = chaincode
    tx_id, header = new_header(
        identity, common_pb2.ENDORSER_TRANSACTION, channel, extension=extension.SerializeToString()
    )
    invocation = chaincode_pb2.ChaincodeInvocationSpec()
    invocation.chaincode_spec.chaincode_id.name = chaincode
    invocation.chaincode_spec.input.args.extend(
        part.encode() if isinstance(part, str) else part for part in call
    )
    payload = proposal_pb2.ChaincodeProposalPayload(
        input=invocation.SerializeToString(), TransientMap=transient
    ).SerializeToString()
    proposal = proposal_pb2.Proposal(header=header.SerializeToString(), payload=payload).SerializeToString()
    return tx_id, proposal_pb2.SignedProposal(proposal_bytes=proposal, signature=identity.sign(proposal))
