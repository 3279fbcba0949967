"""Fabric's Deliver services: whole blocks, filtered blocks, and blocks with the reader's private data."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from fabric_protos.common import common_pb2
from fabric_protos.orderer import ab_pb2
from fabric_protos.peer import events_pb2
from google.protobuf.message import DecodeError

from gradledger_gateway import blocks
from gradledger_gateway.blocks import TransactionView
from gradledger_network.embedded import limits
from gradledger_network.embedded.access import authenticate, authorise, in_collection, waiting
from gradledger_network.embedded.channel import Channel
from gradledger_network.embedded.errors import Denied, StatusError
from gradledger_network.embedded.footprint import encode_writes
from gradledger_network.embedded.nodes import LocalNode
from gradledger_network.embedded.rpc import Stream
from gradledger_network.validation.definitions import read_definition
from gradledger_network.validation.envelopes import VALID


class Reader(NamedTuple):
    channel: Channel
    node: LocalNode
    identity: bytes


class Form(NamedTuple):
    """What is sent of each block, and the ACL that guards it on a peer."""

    resource: str
    render: Callable[[Reader, int], Awaitable[Any]]


async def deliver(channels: Mapping[str, Channel], node: LocalNode, form: Form, stream: Stream) -> None:
    """Serve requests in turn. An orderer's response has the same fields as a peer's."""
    status = common_pb2.SUCCESS
    while status == common_pb2.SUCCESS and (request := await stream.read()) is not None:
        try:
            await _send_blocks(channels, node, form, stream, TransactionView(request))
        except DecodeError:
            status = common_pb2.BAD_REQUEST
        except Denied:
            status = common_pb2.FORBIDDEN
        except StatusError as error:
            status = error.status
        await stream.write(events_pb2.DeliverResponse(status=status))


async def _send_blocks(
    channels: Mapping[str, Channel], node: LocalNode, form: Form, stream: Stream, request: TransactionView
) -> None:
    if abs(request.channel_header.timestamp.seconds - time.time()) > limits.CLOCK_SKEW_SECONDS:
        raise StatusError(common_pb2.BAD_REQUEST)
    channel = channels.get(request.channel_header.channel_id)
    if channel is None or not channel.serves(node):
        raise StatusError(common_pb2.NOT_FOUND)
    reader = Reader(channel, node, request.creator)
    _authorise(reader, form)
    authenticate(reader.identity, request.envelope.signature, request.envelope.payload)
    seek = ab_pb2.SeekInfo.FromString(request.payload.data)
    number, last = _position(seek.start, channel), _position(seek.stop, channel)
    if last < number and seek.stop.HasField("specified"):
        raise StatusError(common_pb2.BAD_REQUEST)
    with waiting(reader.identity):
        while True:
            if seek.behavior == seek.FAIL_IF_NOT_READY and number >= channel.ledger.height:
                raise StatusError(common_pb2.NOT_FOUND)
            await channel.reach(number + 1)
            _authorise(reader, form)  # It may have been revoked, or have expired, since the last block.
            await stream.write(await form.render(reader, number))
            if number >= last:
                return
            number += 1


def _authorise(reader: Reader, form: Form) -> None:
    config = reader.channel.config
    if not reader.channel.serves(reader.node):
        raise Denied("the node's organisation has left the channel")
    policy = config.acl(form.resource) if reader.node.node.kind == "peer" else "/Channel/Readers"
    authorise(config, policy, reader.identity)


def _position(position: Any, channel: Channel) -> int:
    height = channel.ledger.height
    known = {"oldest": 0, "newest": height - 1, "next_commit": height, "specified": position.specified.number}
    if (kind := position.WhichOneof("Type")) is None:
        raise StatusError(common_pb2.BAD_REQUEST)
    return int(known[kind])


async def _whole(reader: Reader, number: int) -> bytes:
    return _encoded(reader.channel, number)


@lru_cache(maxsize=8)  # Every follower asks for the newest block.
def _encoded(channel: Channel, number: int) -> bytes:
    return bytes(events_pb2.DeliverResponse(block=channel.ledger.block(number)).SerializeToString())


async def _filtered(reader: Reader, number: int) -> Any:
    block = reader.channel.ledger.block(number)
    filtered = events_pb2.FilteredBlock(channel_id=reader.channel.name, number=number)
    for each, code in zip(blocks.transactions(block), blocks.stored_codes(block), strict=True):
        entry = filtered.filtered_transactions.add(txid=each.tx_id, type=each.type, tx_validation_code=code)
        with suppress(DecodeError):  # One malformed transaction must not end everyone's stream.
            if each.type == common_pb2.ENDORSER_TRANSACTION:
                entry.transaction_actions.SetInParent()
                if each.event is not None:
                    each.event.ClearField("payload")
                    entry.transaction_actions.chaincode_actions.add(chaincode_event=each.event)
    return events_pb2.DeliverResponse(filtered_block=filtered)


async def _with_private_data(reader: Reader, number: int) -> Any:
    return await asyncio.to_thread(_gather_private_data, reader, number)


def _gather_private_data(reader: Reader, number: int) -> Any:
    """The values of collections that both the peer and the reader belong to, less any that were purged."""
    channel, parties = reader.channel, (reader.identity, reader.node.identity.serialized)
    with channel.ledger.snapshot() as ledger:
        block = ledger.block(number)
        answer = events_pb2.BlockAndPrivateData(block=block)
        for position, each in enumerate(blocks.transactions(block)):
            if blocks.stored_codes(block)[position] != VALID or each.type != common_pb2.ENDORSER_TRANSACTION:
                continue
            for namespace, collection, _, _, hashes, _, _ in each.key_sets:
                definition = read_definition(ledger, namespace)
                if not (
                    definition
                    and all(in_collection(channel.config, definition, collection, p) for p in parties)
                ):
                    continue
                found = (
                    channel.private.find(namespace, collection, bytes.fromhex(key), value or b"")
                    for key, value in hashes.items()
                )
                if writes := {value.key: value.value for value in found if value}:
                    namespaces = answer.private_data_map[position].ns_pvt_rwset
                    if not namespaces or namespaces[-1].namespace != namespace:
                        namespaces.add(namespace=namespace)
                    namespaces[-1].collection_pvt_rwset.add(
                        collection_name=collection, rwset=encode_writes(writes)
                    )
    return events_pb2.DeliverResponse(block_and_private_data=answer)


FORMS = {
    "Deliver": Form("event/Block", _whole),
    "DeliverFiltered": Form("event/FilteredBlock", _filtered),
    "DeliverWithPrivateData": Form("event/Block", _with_private_data),
}
