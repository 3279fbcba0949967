"""Reading a failed gRPC call. Fabric's status codes overlap, so its messages decide."""

import re

import grpc
from fabric_protos.gateway import gateway_pb2
from google.protobuf.message import DecodeError

from gradledger_gateway.errors import Busy, Detail, GatewayError, Refused, Rejected, Unavailable

MAX_MESSAGE_CHARACTERS = 2000

_REFUSAL = re.compile(
    r"(?:evaluate call to endorser returned error: )?chaincode response \d+, "
    r"(?:\[(?P<code>[a-z-]+)\] )?(?P<reason>.*)"
)
_BUSY = re.compile(r"too many requests for|Concurrent RPC limit")
_OUTAGE = re.compile(
    r"no combination of peers|no peers available|no endorsers found|failed to select a set of endorsers"
    r"|could not launch chaincode|chaincode stream terminated|timeout expired|context (deadline|canceled)"
    r"|code = (Unavailable|DeadlineExceeded|Canceled)|txid: \S+ exists"
    # A peer announces a chaincode's definition a moment before it has committed it.
    r"|try again: chaincode \S+ not found|changed during invoke"
)
_RENEWAL = "`gradledger org rotate NAME` renews a certificate"
_CHECK_CERTIFICATE = f"check its address and certificate; {_RENEWAL}"
_CHECK_IDENTITY = (
    f"ask your admin whether this identity has expired, is revoked or lacks the role; {_RENEWAL}"
)
# Any other code may come from a broken connection, and so proves nothing.
_VERDICTS = {
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.OUT_OF_RANGE,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.UNIMPLEMENTED,
}


def explain(error: grpc.RpcError, address: str, org: str, tx_id: str = "") -> GatewayError:
    """The error to raise for a call that failed at the peer of `org` at `address`."""
    summary = one_line(error.details() or error.code().name)
    try:
        relayed = _relayed_details(error)
    except (DecodeError, TypeError):
        relayed = []
    details = relayed or [Detail(address, org, summary)]
    for detail in sorted(details, key=lambda detail: detail.org != org):
        if refusal := _REFUSAL.match(detail.message):
            return Refused(refusal["reason"], detail, tx_id, details, refusal["code"] or "")

    if summary.startswith(("failed to connect to all addresses", "errors resolving", "DNS resolution")):
        cause = summary.rpartition("last error: ")[2]
        advice = "is the network up?" if "refused" in cause else _CHECK_CERTIFICATE
        return Unavailable(f"cannot reach the peer at {address}: {advice} ({cause})", tx_id, details)

    news = [detail for detail in relayed if detail.address != address or detail.message not in summary]
    said = "".join(f"; {detail.address} ({detail.org}): {detail.message}" for detail in news)
    message = f"{address}: {summary.removesuffix(', see attached details for more info')}{said}"
    if _BUSY.search(message):
        return Busy(message, tx_id, details)
    if _OUTAGE.search(message) or error.code() not in _VERDICTS:
        return Unavailable(message, tx_id, details)
    if "access denied" in message:
        message += f"; {_CHECK_IDENTITY}"
    return Rejected(message, tx_id, details)


def one_line(text: str) -> str:
    """Another party's words, cut short and with nothing that a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:MAX_MESSAGE_CHARACTERS])


def _relayed_details(error: grpc.RpcError) -> list[Detail]:
    """Unpack the `google.rpc.Status` trailer by field number: its package needs a newer protobuf."""
    from google.protobuf import any_pb2, empty_pb2, unknown_fields

    trailers: dict[str, bytes] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
    status = empty_pb2.Empty.FromString(trailers.get("grpc-status-details-bin", b""))
    details = []
    for field in unknown_fields.UnknownFieldSet(status):  # type: ignore[attr-defined]
        detail = gateway_pb2.ErrorDetail()
        if field.field_number == 3 and any_pb2.Any.FromString(field.data).Unpack(detail):
            details.append(Detail(*map(one_line, (detail.address, detail.msp_id, detail.message))))
    return details
