"""Organisations of the kinds that other networks have: intermediate authorities, Ed25519, listed admins."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature, encode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding
from fabric_protos.common import configtx_pb2, policies_pb2
from fabric_protos.msp import msp_config_pb2

from gradledger_gateway.blocks import der
from gradledger_gateway.identity import Identity
from tests.support.forge.transactions import signed_by

KEYS = {
    "p256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "p384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "ed25519": ed25519.Ed25519PrivateKey.generate,
}


class Authority:
    def __init__(self, msp_id, parent=None, kind="p256"):
        self.msp_id, self.key = msp_id, KEYS[kind]()
        self.name = _name(f"ca{x509.random_serial_number()}")
        self.digest = None if kind == "ed25519" else hashes.SHA256()
        key_id = x509.SubjectKeyIdentifier.from_public_key(self.key.public_key())
        self.pem = (parent or self).certify(
            self.name,
            self.key,
            [(x509.BasicConstraints(True, None), True), (key_id, False)],
            days=(-100, 100),
        )

    def certify(self, name, key, extensions, days):
        start, end = (datetime.now(UTC) + timedelta(days=each) for each in days)
        builder = x509.CertificateBuilder(
            self.name, name, key.public_key(), x509.random_serial_number(), start, end
        )
        for extension, critical in extensions:
            builder = builder.add_extension(extension, critical)
        return builder.sign(self.key, self.digest).public_bytes(Encoding.PEM)

    def issue(self, *units, kind="p256", extensions=(), days=(-1, 1)):
        key = KEYS[kind]()
        return Identity(self.msp_id, self.certify(_name("someone", units), key, extensions, days), key)

    def revoke(self, identity, in_name_of=None):
        """A revocation list."""
        now, issuer = datetime.now(UTC), in_name_of or self
        serial = x509.load_pem_x509_certificate(identity.certificate_pem).serial_number
        revoked = [x509.RevokedCertificateBuilder(serial, now).build()]
        builder = x509.CertificateRevocationListBuilder(
            issuer.name, now, now + timedelta(days=1), [], revoked
        )
        key_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key())
        return builder.add_extension(key_id, False).sign(self.key, self.digest).public_bytes(Encoding.PEM)


def _name(common_name, units=()):
    parts = [(x509.NameOID.ORGANIZATIONAL_UNIT_NAME, unit) for unit in units]
    return x509.Name(
        [x509.NameAttribute(*part) for part in [*parts, (x509.NameOID.COMMON_NAME, common_name)]]
    )


def respelled(identity):
    """The same P-256 certificate with its issuer's signature's other S, which anyone can compute."""
    certificate = x509.load_pem_x509_certificate(identity.certificate_pem)
    r, s = decode_dss_signature(certificate.signature)
    signature = encode_dss_signature(r, ec.SECP256R1.group_order - s)
    ecdsa_with_sha256 = bytes.fromhex("300a06082a8648ce3d040302")
    encoded = der(0x30, certificate.tbs_certificate_bytes + ecdsa_with_sha256 + der(3, b"\0" + signature))
    pem = x509.load_der_x509_certificate(encoded).public_bytes(Encoding.PEM)
    return Identity(identity.msp_id, pem, identity.private_key)


def node_units(**certificates):
    """NodeOUs for the four roles. A role given a certificate may be granted by that authority alone."""
    return msp_config_pb2.FabricNodeOUs(
        enable=True,
        **{
            f"{role}_ou_identifier": {
                "organizational_unit_identifier": role,
                "certificate": certificates.get(role),
            }
            for role in ("client", "peer", "admin", "orderer")
        },
    )


def organisation(root, **fields):
    """The config group of the organisation with this root authority."""
    group = configtx_pb2.ConfigGroup(mod_policy="Admins")
    msp = msp_config_pb2.FabricMSPConfig(name=root.msp_id, root_certs=[root.pem], **fields)
    set_value(group, "MSP", msp_config_pb2.MSPConfig(config=msp.SerializeToString()))
    for name, role in {"Readers": "member", "Writers": "member", "Admins": "admin"}.items():
        set_policy(group, name, signed_by(f"{root.msp_id}.{role}"))
    return group


def set_value(group, name, message):
    group.values[name].value, group.values[name].mod_policy = message.SerializeToString(), "Admins"


def set_policy(group, name, policy):
    implicit = isinstance(policy, policies_pb2.ImplicitMetaPolicy)
    item = group.policies[name]
    item.mod_policy = "Admins"
    item.policy.type = policies_pb2.Policy.IMPLICIT_META if implicit else policies_pb2.Policy.SIGNATURE
    item.policy.value = policy.SerializeToString()
