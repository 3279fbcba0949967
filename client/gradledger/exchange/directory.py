"""What the ledger says of the other end of a connection: who it is, and what it may have."""

import json
import math
import ssl
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from gradledger.errors import GradledgerError
from gradledger.exchange.wire import Request, tls_context
from gradledger.session import Session
from gradledger_chaincode.learning import keys
from gradledger_chaincode.learning.keys import Slot
from gradledger_chaincode.learning.queries import MAX_PAGE
from gradledger_chaincode.learning.records import MODEL, Endpoint, Job, gradient_for
from gradledger_chaincode.learning.spec import JobSpec
from gradledger_gateway import Contract
from gradledger_network.validation.config import ChannelConfig
from gradledger_network.validation.errors import InvalidIdentity

# A revocation or a withdrawal reaches the exchange this soon after its commit.
FRESH_SECONDS = 1.0
FOR_EVER = math.inf  # For a question that names all that its answer depends on, such as a config's number.
MAX_REMEMBERED = 4096

T = TypeVar("T")


@dataclass
class _Answer:
    lock: threading.Lock = field(default_factory=threading.Lock)
    stale_at: float = -math.inf
    value: Any = None


class Directory:
    """Asks the organisation's own peer. While that is down it raises, and nobody is admitted."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._answers: dict[Hashable, _Answer] = {}
        self._configs: dict[str, tuple[int, ChannelConfig]] = {}
        self._specs: dict[tuple[str, str], JobSpec] = {}

    def tls(self, channels: list[str], *, server: bool) -> ssl.SSLContext:
        configs = [self._config(channel) for channel in channels]
        own = self._session.credentials
        certificate = own.certificate_path.read_bytes()  # So that a rotated one makes a new context.

        def make() -> ssl.SSLContext:
            roots = b"".join(config.root_certificates() for _, config in configs)
            return tls_context(own.certificate_path, own.key_path, roots, server=server)

        question = *channels, *(number for number, _ in configs), certificate, server
        return self._recent(question, make, FOR_EVER)

    def org_of(self, channel: str, certificate: bytes) -> str | None:
        """The organisation of a client or admin in good standing."""
        number, config = self._config(channel)

        def identify() -> str | None:
            try:
                member = config.identify_certificate(certificate)
            except InvalidIdentity:
                return None
            return member.msp_id if member.role in ("client", "admin") else None

        return self._recent((channel, number, certificate), identify, FOR_EVER)

    def endpoint(self, channel: str, org: str) -> Endpoint:
        """All are read at once: a large job's start would otherwise swamp the peer with questions."""

        def read() -> dict[str, Any]:
            page = self._contract(channel).evaluate("scan", keys.endpoint(""), "", str(MAX_PAGE))
            return {item["key"]: item["value"] for item in json.loads(page)["items"]}

        if not (record := self._recent((channel, Endpoint), read).get(keys.endpoint(org))):
            raise GradledgerError(f"{org} has published no address for its tensors")
        return Endpoint.model_validate(record)

    def spec(self, channel: str, job: str) -> JobSpec | None:
        """A spec never changes, so it is read once."""
        if (channel, job) not in self._specs and (record := self._read(channel, keys.job(job))):
            self._specs[channel, job] = Job.from_bytes(record).spec
        return self._specs.get((channel, job))

    def terms(self, channel: str, job: str, org: str) -> JobSpec | None:
        """The spec, if `org` is a participant or a named auditor, and has not withdrawn."""
        spec = self.spec(channel, job)
        if not spec or (org not in spec.graph and org not in spec.auditors):
            return None
        return None if self._record(channel, keys.withdrawal(job, org)) else spec

    def allows(self, request: Request, org: str) -> bool:
        spec = self.terms(request.channel, request.job, org)
        return bool(spec and may_fetch(spec, org, request.label, request.name))

    def _record(self, channel: str, key: str) -> bytes:
        return self._recent((channel, key), lambda: self._read(channel, key))

    def _read(self, channel: str, key: str) -> bytes:
        return self._contract(channel).evaluate("get", key)

    def _contract(self, channel: str) -> Contract:
        return self._session.gateway.channel(channel).contract(keys.CHAINCODE)

    def _config(self, channel: str) -> tuple[int, ChannelConfig]:
        """With the number of its block."""

        def read() -> tuple[int, ChannelConfig]:
            block = self._session.gateway.channel(channel).config_block()
            if channel not in self._configs or self._configs[channel][0] < block.header.number:
                self._configs[channel] = block.header.number, ChannelConfig.from_block(block)
            return self._configs[channel]

        return self._recent(channel, read)

    def _recent(self, question: Hashable, ask: Callable[[], T], seconds: float = FRESH_SECONDS) -> T:
        """Threads with one question share its answer, and wait for no other question's."""
        if len(self._answers) >= MAX_REMEMBERED:
            self._answers.clear()
        answer = self._answers.setdefault(question, _Answer())
        with answer.lock:
            if time.monotonic() > answer.stale_at:
                answer.value = ask()
                # Timed from the answer, or a slow peer's would be stale at once, and be asked for ever more.
                answer.stale_at = time.monotonic() + seconds
            return cast(T, answer.value)


def may_fetch(spec: JobSpec, org: str, label: str, name: str) -> bool:
    """Participants and named auditors get the job's ends. A round's tensors go only where they were sent."""
    if org not in spec.graph and org not in spec.auditors:
        return False
    if "/" not in label or spec.retention == "all":
        return True
    slot = Slot.parse(label)
    if slot == spec.final_slot(slot.org):
        return True
    return org in spec.graph.get(slot.org, ()) and name in (MODEL, gradient_for(org))
