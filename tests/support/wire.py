"""Calls to a node's gRPC services with no client logic in between, for tests of what is on the wire."""

from contextlib import contextmanager

from fabric_protos.common import common_pb2
from fabric_protos.gateway import gateway_pb2
from fabric_protos.orderer import ab_pb2, ab_pb2_grpc
from fabric_protos.peer import events_pb2_grpc

from gradledger_gateway.messages import signed_envelope, signed_proposal

TIMEOUT = 60
FOR_EVER = 2**64 - 1


def peer_of(folder, org):
    return folder.endpoint(folder.member(org).peers[0]).dial()


def orderer_of(folder):
    return folder.endpoint(folder.orderers("main")[0]).dial()


def seek(identity, start, stop=FOR_EVER, channel="main", **fields):
    start, stop = ({"specified": {"number": at}} if isinstance(at, int) else {at: {}} for at in (start, stop))
    info = ab_pb2.SeekInfo(start=start, stop=stop, **fields).SerializeToString()
    return signed_envelope(identity, common_pb2.DELIVER_SEEK_INFO, channel, info)


@contextmanager
def delivery(folder, org, request, method="Deliver"):
    with peer_of(folder, org) as link:
        yield getattr(events_pb2_grpc.DeliverStub(link), method)(iter([request]), timeout=TIMEOUT)


def delivered(folder, org, request, method="Deliver"):
    with delivery(folder, org, request, method) as responses:
        return list(responses)


def broadcast(folder, envelope):
    with orderer_of(folder) as link:
        return next(ab_pb2_grpc.AtomicBroadcastStub(link).Broadcast(iter([envelope]), timeout=TIMEOUT))


def proposal(identity, *call, chaincode="learning", channel="main", **fields):
    """An `EndorseRequest`. An `EvaluateRequest` has the same fields."""
    tx_id, signed = signed_proposal(identity, channel, chaincode, call)
    return gateway_pb2.EndorseRequest(
        transaction_id=tx_id, channel_id=channel, proposed_transaction=signed, **fields
    )
