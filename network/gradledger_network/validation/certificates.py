"""X.509 as Fabric reads it: signatures, and the one chain from a certificate to a root."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import lru_cache
from itertools import count
from typing import Any, TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature, encode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, ExtensionOID
from fabric_protos.msp import identities_pb2
from google.protobuf.message import DecodeError

from gradledger_gateway.blocks import der
from gradledger_gateway.identity import verify_signature
from gradledger_network.validation.errors import InvalidIdentity

MALFORMED = (
    DecodeError,
    KeyError,
    OverflowError,
    TypeError,
    UnsupportedAlgorithm,
    ValueError,
    x509.DuplicateExtension,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)
"""What protobuf and cryptography raise on bytes that they cannot read."""

_MAY_BE_CRITICAL = {
    ExtensionOID.BASIC_CONSTRAINTS,
    ExtensionOID.CERTIFICATE_POLICIES,
    ExtensionOID.CRL_DISTRIBUTION_POINTS,
    ExtensionOID.EXTENDED_KEY_USAGE,
    ExtensionOID.KEY_USAGE,
    ExtensionOID.NAME_CONSTRAINTS,
    ExtensionOID.SUBJECT_ALTERNATIVE_NAME,
}
# Fabric names no usage when it asks Go for a chain, and Go then requires this one.
_USAGES = {ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
_LARGEST_REMEMBERED_IDENTITY = 8192
MAX_ISSUERS_TRIED = 100  # as in Go; authorities that vouch for each other make countless chains

T = TypeVar("T")
Extension = TypeVar("Extension", bound=x509.ExtensionType)


def remembered(function: Callable[[bytes], T]) -> Callable[[bytes], T]:
    """Cache a function of a serialized identity, in bounded memory whatever strangers send."""
    cached = lru_cache(maxsize=4096)(function)
    return lambda identity: (cached if len(identity) <= _LARGEST_REMEMBERED_IDENTITY else function)(identity)


def parse_identity(serialized: bytes) -> tuple[str, x509.Certificate]:
    identity = identities_pb2.SerializedIdentity.FromString(serialized)
    return identity.mspid, x509.load_pem_x509_certificate(identity.id_bytes)


@remembered
def _public_key(serialized: bytes) -> tuple[bytes, ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey]:
    key = parse_identity(serialized)[1].public_key()
    if not isinstance(key, ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey):
        raise UnsupportedAlgorithm("Fabric signs with ECDSA or Ed25519")
    return serialized, key


def signer(serialized: bytes, signature: bytes, message: bytes) -> bytes | None:
    """The identity if its key made the signature, whoever vouches for it.

    Equal identities come back as one object, which is hashed once and pickled once.
    """
    try:
        identity, key = _public_key(serialized)
        verify_signature(key, signature, message)
    except (InvalidSignature, *MALFORMED):
        return None
    return identity


def extension(holder: Any, kind: type[Extension]) -> Extension | None:
    """A certificate's or a revocation list's extension."""
    return next((each.value for each in holder.extensions if isinstance(each.value, kind)), None)


def is_authority(certificate: x509.Certificate) -> bool:
    constraints = extension(certificate, x509.BasicConstraints)
    return constraints is not None and constraints.ca


def chain_of(
    certificate: x509.Certificate,
    roots: Sequence[x509.Certificate],
    intermediates: Sequence[x509.Certificate],
) -> list[x509.Certificate]:
    """The certificate and its issuers, as of a second after its issue: validation ignores expiry."""
    moment = certificate.not_valid_before_utc + timedelta(seconds=1)
    tried = count(1)

    def extend(chain: list[x509.Certificate]) -> Iterator[list[x509.Certificate]]:
        last = chain[-1]
        if not (last.not_valid_before_utc <= moment <= last.not_valid_after_utc and _is_usable(last)):
            return
        if last in roots:
            yield chain
            return
        for issuer in dict.fromkeys([*roots, *intermediates]):
            if issuer in chain or issuer.subject != last.issuer:
                continue
            if next(tried) > MAX_ISSUERS_TRIED:
                raise InvalidIdentity("the certificate has too many possible issuers")
            if _issued(issuer, last, authorities_below=len(chain) - 1):
                yield from extend([*chain, issuer])

    chains = extend([certificate])
    chain = next(chains, None)
    if chain is None:
        raise InvalidIdentity("the certificate was not issued by the organisation's authority")
    if next(chains, None):
        raise InvalidIdentity("the certificate has more than one chain of issuers")
    return chain


def _is_usable(certificate: x509.Certificate) -> bool:
    usages = extension(certificate, x509.ExtendedKeyUsage)
    return (usages is None or not _USAGES.isdisjoint(usages)) and all(
        each.oid in _MAY_BE_CRITICAL for each in certificate.extensions if each.critical
    )


def _issued(issuer: x509.Certificate, certificate: x509.Certificate, authorities_below: int) -> bool:
    constraints, usage = extension(issuer, x509.BasicConstraints), extension(issuer, x509.KeyUsage)
    if not (constraints and constraints.ca) or (usage and not usage.key_cert_sign):
        return False
    if constraints.path_length is not None and authorities_below > constraints.path_length:
        return False
    try:
        certificate.verify_directly_issued_by(issuer)
    except (InvalidSignature, *MALFORMED):
        return False
    return True


def canonical(chain: Sequence[x509.Certificate]) -> bytes:
    """The first certificate's DER with a low-S signature. Anyone can flip S, and so must not count twice."""
    certificate, issuer_key = chain[0], chain[:2][-1].public_key()
    encoded = certificate.public_bytes(Encoding.DER)
    if not isinstance(issuer_key, ec.EllipticCurvePublicKey):
        return encoded
    r, s = decode_dss_signature(certificate.signature)
    low = encode_dss_signature(r, min(s, issuer_key.curve.group_order - s))
    start = encoded.index(certificate.tbs_certificate_bytes)
    signed_and_algorithm = encoded[start : -len(der(3, b"\0" + certificate.signature))]
    return der(0x30, signed_and_algorithm + der(3, b"\0" + low))
