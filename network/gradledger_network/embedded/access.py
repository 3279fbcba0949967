"""Who may do what, by the channel's configuration and the clock."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from grpc import StatusCode

from gradledger_network.embedded import limits
from gradledger_network.embedded.errors import CallError, Denied
from gradledger_network.validation.certificates import signer
from gradledger_network.validation.config import ChannelConfig
from gradledger_network.validation.definitions import IMPLICIT_COLLECTION, Definition
from gradledger_network.validation.errors import InvalidIdentity

_waits: Counter[bytes] = Counter()


def authenticate(identity: bytes, signature: bytes, message: bytes) -> None:
    if not signer(identity, signature, message):
        raise Denied("access denied: the signature is not valid")


def authorise(config: ChannelConfig, policy: str, identity: bytes) -> None:
    """Admit a member in good standing who alone meets the policy at this path. Checks no signature."""
    try:
        member = config.identify(identity)
    except InvalidIdentity as error:
        raise Denied(f"access denied: channel [{config.channel_id}]: {error}") from None
    if member.certificate.not_valid_after_utc < datetime.now(UTC):
        raise Denied(f"access denied: channel [{config.channel_id}]: the certificate has expired")
    if not config.satisfies(config.policy(policy), (identity,)):
        raise Denied(f"access denied: this {member.role} of {member.msp_id} is not among {policy}")


def in_collection(config: ChannelConfig, definition: Definition, collection: str, identity: bytes) -> bool:
    if collection.startswith(IMPLICIT_COLLECTION):
        return any(collection == IMPLICIT_COLLECTION + each.msp_id for each in config.signers([identity]))
    if collection not in definition.collections:
        return False
    members = definition.collections[collection].member_orgs_policy.signature_policy
    return config.satisfies(config.key_policy(members.SerializeToString()), (identity,))


@contextmanager
def waiting(identity: bytes) -> Iterator[None]:
    """Count a long call against its caller, so that nobody's streams crowd out another's."""
    if _waits[identity] >= limits.WAITS_PER_IDENTITY:
        message = f"too many requests for one identity: {limits.WAITS_PER_IDENTITY} are waiting already"
        raise CallError(StatusCode.RESOURCE_EXHAUSTED, message)
    _waits[identity] += 1
    try:
        yield
    finally:
        _waits[identity] -= 1
        if not _waits[identity]:
            del _waits[identity]
