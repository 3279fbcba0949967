"""What the ordering service admits to a channel."""

import asyncio
from collections.abc import Mapping
from typing import Any

from fabric_protos.common import common_pb2
from fabric_protos.orderer import ab_pb2
from google.protobuf.message import DecodeError

from gradledger_gateway.blocks import TransactionView
from gradledger_gateway.messages import signed_envelope
from gradledger_network.embedded import limits
from gradledger_network.embedded.access import authenticate, authorise
from gradledger_network.embedded.channel import Channel, batch_size
from gradledger_network.embedded.errors import Denied, StatusError
from gradledger_network.embedded.nodes import LocalNode
from gradledger_network.embedded.rpc import Stream
from gradledger_network.validation.config_update import apply_update
from gradledger_network.validation.envelopes import examine
from gradledger_network.validation.errors import InvalidConfig

WRITERS = "/Channel/Writers"


async def broadcast(channels: Mapping[str, Channel], node: LocalNode, stream: Stream) -> None:
    """Answer envelopes one by one. As in Fabric, the first refusal ends the stream."""
    while (request := await stream.read()) is not None:
        try:
            await order(channels, node, common_pb2.Envelope.FromString(request))
        except StatusError as error:
            return await stream.write(ab_pb2.BroadcastResponse(status=error.status, info=str(error)))
        await stream.write(ab_pb2.BroadcastResponse(status=common_pb2.SUCCESS))
    return None


async def order(channels: Mapping[str, Channel], node: LocalNode, envelope: Any) -> None:
    """Return once the envelope is in a durable block. Raises `StatusError`."""
    envelope.DiscardUnknownFields()  # Nobody signed them.
    transaction = TransactionView(envelope.SerializeToString())
    try:
        channel = channels.get(transaction.channel_header.channel_id)
        if channel is None or not channel.serves(node):
            raise StatusError(common_pb2.BAD_REQUEST, "channel does not exist")
        if len(transaction.raw) > (most := channel.batch_size.absolute_max_bytes):
            message = (
                f"message payload is {len(transaction.raw)} bytes and exceeds maximum allowed {most} bytes"
            )
            raise StatusError(common_pb2.BAD_REQUEST, message)
        authorise(channel.config, WRITERS, transaction.creator)
        if transaction.type == common_pb2.CONFIG:
            raise StatusError(
                common_pb2.BAD_REQUEST, "only an orderer writes a configuration: send an update"
            )
        if transaction.type == common_pb2.CONFIG_UPDATE:
            _authenticate(transaction)
            _reconfigure(channel, envelope)
        else:
            await _enqueue(channel, transaction)
    except Denied as error:
        raise StatusError(common_pb2.FORBIDDEN, str(error)) from None
    except (DecodeError, InvalidConfig) as error:
        raise StatusError(common_pb2.BAD_REQUEST, str(error)) from None


async def _enqueue(channel: Channel, transaction: TransactionView) -> None:
    if len(transaction.raw) <= limits.INLINE_BYTES:
        examined = examine(transaction)
        if not examined.creator_signed:  # It is also left unchecked under a malformed header.
            _authenticate(transaction)
    else:
        _authenticate(transaction)
        examined = await asyncio.to_thread(examine, transaction)
    await channel.order(transaction.raw, examined)


def _reconfigure(channel: Channel, update: Any) -> None:
    channel.flush()  # What was admitted under the old rules is judged by them.
    data, updated = apply_update(channel.config, update)
    # Refuse a configuration under which no block could follow.
    channel.block_signer(updated)
    size = batch_size(updated)
    if not (size.max_message_count and size.absolute_max_bytes and size.preferred_max_bytes):
        raise InvalidConfig("the batch size must not be zero")
    orderer = channel.block_signer(channel.config)
    raw = signed_envelope(
        orderer, common_pb2.CONFIG, channel.name, data.SerializeToString()
    ).SerializeToString()
    channel.commit([raw], [examine(TransactionView(raw))])


def _authenticate(transaction: TransactionView) -> None:
    authenticate(transaction.creator, transaction.envelope.signature, transaction.envelope.payload)
