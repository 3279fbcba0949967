"""The tensor exchange's protocol, spoken over mutual TLS.

A request is one line of JSON. A reply is a status byte, an 8-byte length, and that many bytes.
Before TLS begins, a preamble may name the inbox that the connection is for: a job's, or a ticket's.
"""

import hashlib
import secrets
import socket
import ssl
import struct
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from gradledger.exchange.sockets import receive, seconds_left
from gradledger_chaincode.learning.records import SlotName
from gradledger_chaincode.learning.spec import Name, Record, Sha256

MAX_REQUEST_BYTES = 1024
REPLY = struct.Struct("<BQ")
PIECE_BYTES = 1 << 18  # Moved and hashed at a time, while it is still in the cache.
PREAMBLE = b"GLINBOX1"  # No TLS record begins with its first byte.
TICKET_BYTES = 16

ChannelName = Annotated[str, Field(max_length=249)]
Ticket = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Status(IntEnum):
    OK = 0
    REFUSED = 1
    NOT_STORED = 2  # Nor in training, for a call; nor standing by, for a ring.
    TRY_LATER = 3


class Request(Record):
    format: Literal[1] = 1
    channel: ChannelName
    job: Name
    label: SlotName | Literal["initial", "frozen", "release"]
    name: Annotated[str, Field(pattern=r"^(model|gradient:[A-Za-z0-9._-]{1,64})$")]


class Call(Record):
    """Asks for a stream to the process that trains the job."""

    kind: Literal["call"] = "call"
    channel: ChannelName
    job: Name
    spec: Sha256

    @property
    def inbox(self) -> str:
        return hashlib.sha256(self.to_bytes()).digest()[:TICKET_BYTES].hex()


class StandBy(Record):
    """Offers the connection as a line, down which come `PickUp`s. `job` is one that both take part in."""

    kind: Literal["stand-by"] = "stand-by"
    channel: ChannelName
    job: Name


class Ring(Record):
    """Asks to be put through to `org`. The reply holds a ticket, unless our own process has brought one."""

    kind: Literal["ring"] = "ring"
    channel: ChannelName
    job: Name
    org: Name
    ticket: Ticket | None


class PickUp(Record):
    """Tells an organisation that stands by to connect again, with this ticket."""

    ticket: Ticket
    caller: Name


Message = Request | Call | StandBy | Ring


def parse_message(line: bytes) -> Message:
    return _messages().validate_json(line, strict=True)


@cache
def _messages() -> TypeAdapter[Message]:
    return TypeAdapter(Message)


def send(link: socket.socket, message: Record) -> None:
    link.sendall(message.to_bytes() + b"\n")


def ask(link: socket.socket, message: Message, deadline: float) -> Status:
    send(link, message)
    return read_head(link, deadline)[0]


def read_head(link: socket.socket, deadline: float) -> tuple[Status, int]:
    """A reply's status and length. A status that we do not know is a refusal."""
    status, size = REPLY.unpack(receive(link, REPLY.size, deadline))
    return Status(status) if status in list(Status) else Status.REFUSED, size


def new_ticket() -> str:
    return secrets.token_hex(TICKET_BYTES)


def preamble(inbox: str) -> bytes:
    return PREAMBLE + bytes.fromhex(inbox)


def read_preamble(plain: socket.socket, deadline: float) -> str | None:
    """The inbox that it names. A connection that begins with TLS is left unread."""
    plain.settimeout(seconds_left(deadline))
    if plain.recv(1, socket.MSG_PEEK) != PREAMBLE[:1]:
        return None
    data = receive(plain, len(PREAMBLE) + TICKET_BYTES, deadline)
    if not data.startswith(PREAMBLE):
        raise ConnectionError("not our protocol")
    return data.removeprefix(PREAMBLE).hex()


def tls_context(certificate: Path, key: Path, roots: bytes, *, server: bool) -> ssl.SSLContext:
    """Both ends show their enrolment certificate, so the channel's own members and revocations apply."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # We check the organisation instead.
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(certificate, key)
    context.load_verify_locations(cadata=roots.decode())
    if server:
        context.num_tickets = 0
    return context
