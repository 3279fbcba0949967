"""What makes a block the orderers' own: its data as they cut it, under a header that they signed."""

from __future__ import annotations

from fabric_protos.common import common_pb2
from google.protobuf.message import DecodeError

from gradledger_gateway import blocks
from gradledger_gateway.blocks import TransactionView
from gradledger_network.validation.certificates import signer
from gradledger_network.validation.config import ChannelConfig

BLOCK_POLICY = "/Channel/Orderer/BlockValidation"


def is_whole_envelope(transaction: TransactionView) -> bool:
    """Whether the bytes are one payload and one signature, encoded in the usual way.

    The data hash joins envelopes without lengths, so two merged into one would hash the same and hide
    the first. A block's bytes can be cut into whole envelopes in only one way.
    """
    try:
        envelope = transaction.envelope
    except DecodeError:
        return False
    return bool(envelope.payload and envelope.signature and envelope.SerializeToString() == transaction.raw)


def is_signed_by_orderers(block: common_pb2.Block, config: ChannelConfig) -> bool:
    """Whether the header's signatures meet the policy in force before the block, under Raft or BFT."""
    header, signers = blocks.header_bytes(block.header), []
    try:
        signed = common_pb2.Metadata.FromString(blocks.metadata(block, common_pb2.SIGNATURES))
        for each in signed.signatures:
            if "V3_0" in config.capabilities and each.identifier_header and not each.signature_header:
                prefix = each.identifier_header
                identity = config.consenters.get(
                    common_pb2.IdentifierHeader.FromString(prefix).identifier, b""
                )
            else:
                prefix = each.signature_header
                identity = common_pb2.SignatureHeader.FromString(prefix).creator
            signers.append(signer(identity, each.signature, signed.value + prefix + header))
    except DecodeError:
        return False
    return config.satisfies(config.policy(BLOCK_POLICY), tuple(filter(None, signers)))
