"""One organisation's membership rules: its authorities, revocations, admins and roles."""

from __future__ import annotations

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import NameOID
from fabric_protos.msp import msp_config_pb2

from gradledger_network.validation.certificates import canonical, chain_of, extension, is_authority
from gradledger_network.validation.errors import InvalidConfig, InvalidIdentity


@dataclass(frozen=True)
class Enrolled:
    """A certificate that an organisation's authority issued. It counts only while `problem` is empty."""

    msp_id: str
    certificate: x509.Certificate
    canonical: bytes
    units: tuple[str, ...]
    certifiers: bytes  # the hash of its issuers, by which policies name an authority
    node_role: str | None
    listed_admin: bool
    problem: str

    @property
    def role(self) -> str:
        """admin, client, peer or orderer; `member` where the organisation does not classify."""
        return "admin" if self.listed_admin else self.node_role or "member"


class Msp:
    """Raises one of `certificates.MALFORMED` if a certificate in the config cannot be read."""

    def __init__(self, config: msp_config_pb2.FabricMSPConfig, *, allow_ed25519: bool) -> None:
        self.id: str = config.name
        self.config = config
        self.roots = [x509.load_pem_x509_certificate(pem) for pem in config.root_certs]
        self.intermediates = [x509.load_pem_x509_certificate(pem) for pem in config.intermediate_certs]
        self._allow_ed25519 = allow_ed25519
        if not self.roots:
            raise InvalidConfig(f"{self.id} has no root certificate")
        if config.crypto_config.signature_hash_family not in ("", "SHA2"):
            raise InvalidConfig(f"{self.id} signs with a hash other than SHA-256, which is not supported")
        self._revocations = [
            x509.load_pem_x509_crl(crl) if b"-----BEGIN" in crl else x509.load_der_x509_crl(crl)
            for crl in config.revocation_list
        ]
        try:
            self._inner_authorities = {
                issuer
                for each in self.roots + self.intermediates
                for issuer in self._authority_chain(each)[1:]
            }
            self._units = {self._unit(unit) for unit in config.organizational_unit_identifiers}
            self._node_roles = self._read_node_roles(config.fabric_node_ous)
            self._admins = {canonical(self._chain(x509.load_pem_x509_certificate(a))) for a in config.admins}
        except InvalidIdentity as error:
            raise InvalidConfig(f"in the definition of {self.id}, {error}") from error
        if not self._admins and "admin" not in (role for role, _ in self._node_roles.values()):
            raise InvalidConfig(f"{self.id} has neither admin certificates nor an admin unit")

    def member(self, certificate: x509.Certificate) -> Enrolled:
        """Raises `InvalidIdentity` unless this organisation issued the certificate."""
        chain = self._chain(certificate)
        names = certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
        units = tuple(str(name.value) for name in names)
        certifiers = _certifiers(chain[1:])
        roles = [self._node_roles[unit] for unit in units if unit in self._node_roles]
        problem = self._chain_problem(chain)
        if self._units and self._units.isdisjoint((unit, certifiers) for unit in units):
            problem = "the certificate is in none of the organisation's units"
        if self._node_roles and (len(roles) != 1 or roles[0][1] not in (b"", certifiers)):
            problem = "the certificate does not name exactly one role that its issuer may grant"
        encoded = canonical(chain)
        role = roles[0][0] if roles else None
        return Enrolled(
            self.id, certificate, encoded, units, certifiers, role, encoded in self._admins, problem
        )

    def _chain(self, certificate: x509.Certificate) -> list[x509.Certificate]:
        return chain_of(certificate, self.roots, self.intermediates)

    def _authority_chain(self, authority: x509.Certificate) -> list[x509.Certificate]:
        if not is_authority(authority) or not extension(authority, x509.SubjectKeyIdentifier):
            raise InvalidIdentity("an authority's certificate lacks the CA flag or a key identifier")
        chain = self._chain(authority)
        if len(chain) > 1 and (problem := self._revocation(authority, chain[1])):
            raise InvalidIdentity(f"for an intermediate authority, {problem}")
        return chain

    def _chain_problem(self, chain: list[x509.Certificate]) -> str:
        key = chain[0].public_key()
        allowed_ed25519 = self._allow_ed25519 and isinstance(key, ed25519.Ed25519PublicKey)
        if not (isinstance(key, ec.EllipticCurvePublicKey) or allowed_ed25519):
            return "the channel does not allow the certificate's kind of key"
        if is_authority(chain[0]):
            return "an authority's certificate cannot act as an identity"
        if chain[1] in self._inner_authorities:
            return "the certificate's issuer has authorities below it, and only those may issue identities"
        return self._revocation(chain[0], chain[1])

    def _revocation(self, certificate: x509.Certificate, issuer: x509.Certificate) -> str:
        issuer_id = issuer.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value.digest
        issuer_key: Any = issuer.public_key()
        for crl in self._revocations:
            authority = extension(crl, x509.AuthorityKeyIdentifier)
            if authority is None:
                return "a revocation list of the organisation does not name its authority"
            if (
                authority.key_identifier == issuer_id
                and crl.get_revoked_certificate_by_serial_number(certificate.serial_number) is not None
                and crl.is_signature_valid(issuer_key)
            ):
                return "the certificate has been revoked"
        return ""

    def _unit(self, unit: msp_config_pb2.FabricOUIdentifier) -> tuple[str, bytes]:
        """A unit's name, and the authority that may grant it (empty: any)."""
        if not unit.certificate:
            return unit.organizational_unit_identifier, b""
        authority = x509.load_pem_x509_certificate(unit.certificate)
        return unit.organizational_unit_identifier, _certifiers(self._authority_chain(authority))

    def _read_node_roles(self, units: msp_config_pb2.FabricNodeOUs) -> dict[str, tuple[str, bytes]]:
        roles = {}
        for role in ("client", "peer", "admin", "orderer"):
            if units.enable and units.HasField(f"{role}_ou_identifier"):
                name, certifiers = self._unit(getattr(units, f"{role}_ou_identifier"))
                roles[name] = role, certifiers
        return roles


def _certifiers(issuers: list[x509.Certificate]) -> bytes:
    return sha256(b"".join(canonical(issuers[start:]) for start in range(len(issuers)))).digest()
