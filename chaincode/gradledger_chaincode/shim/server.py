"""The chaincode's gRPC service. Only its own organisation's peers may connect."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, cast

import grpc
from cryptography import x509

from gradledger_chaincode.contract import Contract
from gradledger_chaincode.shim.session import Session
from gradledger_chaincode.shim.state import Message
from gradledger_gateway.connection import MAX_MESSAGE_BYTES

MAX_PEERS = 32
MAX_RUNNING_TRANSACTIONS = 32  # More wait their turn.

_OPTIONS = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),  # An idle peer pings every minute.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.so_reuseport", 0),
)


class Tls(NamedTuple):
    """In PEM. `org_roots` is the TLS CA of the service's organisation, and of no other."""

    certificate: bytes
    key: bytes
    org_roots: bytes


def serve(contract: Contract, *, package_id: str, org: str, address: str, tls: Tls) -> grpc.Server:
    """Start serving, and return the server."""
    workers = ThreadPoolExecutor(MAX_RUNNING_TRANSACTIONS)

    def connect(messages: Iterator[Any], context: grpc.ServicerContext, send: Callable[[Any], None]) -> None:
        if not _is_peer(context):
            context.abort(grpc.StatusCode.PERMISSION_DENIED, f"only a peer of {org} may connect")
        with suppress(grpc.RpcError):  # The peer went away; it dials again when it needs us.
            Session(contract, org, workers, send).run(package_id, messages)
        send(None)

    # gRPC then passes `send`, so that workers write to the stream themselves, without a thread in between.
    connect.experimental_non_blocking = True  # type: ignore[attr-defined]
    method: Any = grpc.stream_stream_rpc_method_handler(
        connect, Message.FromString, Message.SerializeToString
    )
    server = grpc.server(
        ThreadPoolExecutor(MAX_PEERS),
        [grpc.method_handlers_generic_handler("protos.Chaincode", {"Connect": method})],
        options=_OPTIONS,
        maximum_concurrent_rpcs=MAX_PEERS,
    )
    credentials = grpc.ssl_server_credentials(
        [(tls.key, tls.certificate)], tls.org_roots, require_client_auth=True
    )
    server.add_secure_port(address, credentials)
    server.start()
    return server


def _is_peer(context: grpc.ServicerContext) -> bool:
    """The organisation's CA also certifies its clients, who could otherwise claim to be any caller."""
    [pem] = cast("list[bytes]", context.auth_context()["x509_pem_cert"])
    subject = x509.load_pem_x509_certificate(pem).subject
    units = subject.get_attributes_for_oid(x509.NameOID.ORGANIZATIONAL_UNIT_NAME)
    return any(unit.value == "peer" for unit in units)
