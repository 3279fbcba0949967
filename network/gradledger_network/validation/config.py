"""A channel's configuration: who its members are, and what each may do."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from fabric_protos.common import common_pb2, configtx_pb2, configuration_pb2, policies_pb2
from fabric_protos.msp import identities_pb2, msp_config_pb2
from fabric_protos.peer import configuration_pb2 as peer_configuration_pb2
from fabric_protos.peer import policy_pb2
from google.protobuf.message import DecodeError

from gradledger_gateway.blocks import is_config, transactions
from gradledger_network.validation import policies
from gradledger_network.validation.certificates import MALFORMED, extension, parse_identity, remembered
from gradledger_network.validation.errors import InvalidConfig, InvalidIdentity
from gradledger_network.validation.msp import Enrolled, Msp
from gradledger_network.validation.policies import Policy, never

APPLICATION = "/Channel/Application"
_X509_MSP = 0
_WRITERS_BY_DEFAULT = ("peer/", "_lifecycle/")


class ChannelConfig:
    """Immutable, and safe to share between threads. Raises `InvalidConfig` for one that Fabric refuses."""

    def __init__(self, config: configtx_pb2.Config, channel_id: str = "") -> None:
        self.config = config
        self.channel_id = channel_id
        self.msps: dict[str, Msp] = {}
        self.msp_ids: dict[str, str] = {}  # by the path of the organisation's group
        self.opaque_msps: set[str] = set()  # Idemix: their signatures cannot be checked here
        self._member = remembered(self._parse_member)
        self.satisfies = lru_cache(maxsize=4096)(self._satisfies)
        self.application_policy = lru_cache(maxsize=1024)(self._application_policy)
        self.key_policy = lru_cache(maxsize=1024)(self._key_policy)
        try:
            self.capabilities = self._capabilities("Capabilities")
            self.has_old_lifecycle = all(
                each < "V2" for each in self._capabilities("Application/Capabilities")
            )
            for path, group in _groups(config.channel_group, "/Channel"):
                if "MSP" in group.values:
                    self.msp_ids[path] = self._add_msp(group.values["MSP"].value)
            self.policies = policies.group_policies(config.channel_group, "/Channel", self._lookup)
            self._acls = peer_configuration_pb2.ACLs.FromString(self.value("Application/ACLs")).acls
            orderers = configuration_pb2.Orderers.FromString(self.value("Orderer/Orderers"))
        except MALFORMED as error:
            raise InvalidConfig(f"the channel's configuration cannot be read: {error}") from error
        self.consenters: dict[int, bytes] = {
            node.id: identities_pb2.SerializedIdentity(
                mspid=node.msp_id, id_bytes=node.identity
            ).SerializeToString()
            for node in orderers.consenter_mapping
        }
        # The organisations that run peers: from MSP id to the path of the group.
        self.application_orgs = {
            msp_id: path
            for path, msp_id in sorted(self.msp_ids.items())
            if path.startswith(f"{APPLICATION}/")
        }
        self._application_members = {org: policies.any_member_of(org) for org in self.application_orgs}
        majority = policies.at_least(
            len(self.application_orgs) // 2 + 1, [*self._application_members.values()]
        )
        self.lifecycle_policy = self.policies.get(f"{APPLICATION}/LifecycleEndorsement", majority)

    @classmethod
    def from_block(cls, block: common_pb2.Block) -> ChannelConfig:
        """The configuration that a block states. The caller vouches for the block."""
        if not is_config(block):
            raise InvalidConfig(f"block {block.header.number} holds no channel configuration")
        [transaction] = transactions(block)
        try:
            envelope = configtx_pb2.ConfigEnvelope.FromString(transaction.payload.data)
        except DecodeError as error:
            raise InvalidConfig(f"the configuration in block {block.header.number} cannot be read") from error
        return cls(envelope.config, transaction.channel_header.channel_id)

    def value(self, path: str) -> bytes:
        """An encoded value such as `Orderer/BatchSize`; empty if there is none."""
        *names, key = path.split("/")
        group = self.config.channel_group
        for name in names:
            if name not in group.groups:
                return b""
            group = group.groups[name]
        return bytes(group.values[key].value) if key in group.values else b""

    def identify(self, serialized_identity: bytes) -> Enrolled:
        """The member with this identity. Raises `InvalidIdentity` if it is unknown or revoked."""
        return _in_good_standing(self._member(serialized_identity))

    def identify_certificate(self, der: bytes) -> Enrolled:
        """As `identify`, for a bare certificate such as a TLS client's."""
        for msp in self.msps.values():
            try:
                member = msp.member(x509.load_der_x509_certificate(der))
            except (InvalidIdentity, *MALFORMED):
                continue
            return _in_good_standing(member)
        raise InvalidIdentity("no organisation of the channel issued the certificate")

    def root_certificates(self) -> bytes:
        """Every authority that issues the members' identities, intermediate ones included, as PEM."""
        authorities = (each for msp in self.msps.values() for each in msp.roots + msp.intermediates)
        return b"".join(each.public_bytes(Encoding.PEM) for each in authorities)

    def policy(self, path: str) -> Policy:
        """The policy at a path, absolute or relative to `/Channel`. Nobody meets one that is missing."""
        return self.policies.get(path if path.startswith("/") else f"/Channel/{path}", never)

    def acl(self, resource: str) -> str:
        """The path of the policy that guards a peer's resource, such as `peer/Propose` or `event/Block`."""
        default = "Writers" if resource.startswith(_WRITERS_BY_DEFAULT) else "Readers"
        path: str = (resource in self._acls and self._acls[resource].policy_ref) or default
        return path if path.startswith("/") else f"{APPLICATION}/{path}"

    def org_policy(self, msp_id: str) -> Policy:
        """Who endorses for one organisation, as in its implicit collection."""
        if msp_id not in self.application_orgs:
            return never
        path = f"{self.application_orgs[msp_id]}/Endorsement"
        return self.policies.get(path, self._application_members[msp_id])

    def signers(self, identities: Iterable[bytes]) -> list[Enrolled]:
        """The distinct members among serialized identities, in order."""
        members = filter(None, map(self._lookup, identities))
        return list({(member.msp_id, member.canonical): member for member in members}.values())

    def unenforced(self) -> Iterator[str]:
        """Rules in this configuration that Fabric applies and this validator does not."""
        for msp in self.msps.values():
            if any(extension(each, x509.NameConstraints) for each in msp.roots + msp.intermediates):
                yield f"the name constraints of {msp.id}'s authorities"

    def _satisfies(self, policy: Policy, identities: tuple[bytes, ...]) -> bool:
        """Whether identities whose signatures the caller has checked meet a policy."""
        return policy(self.signers(identities))

    def _application_policy(self, encoded: bytes) -> Policy:
        """A chaincode's or a collection's endorsement policy."""
        with suppress(DecodeError, InvalidConfig):
            policy = policy_pb2.ApplicationPolicy.FromString(encoded)
            if policy.HasField("signature_policy"):
                return policies.signature_policy(policy.signature_policy, self._lookup)
            return self.policy(policy.channel_config_policy_reference)
        return never

    def _key_policy(self, encoded: bytes) -> Policy:
        """A key's own endorsement policy, or any other `SignaturePolicyEnvelope`."""
        with suppress(DecodeError, InvalidConfig):
            envelope = policies_pb2.SignaturePolicyEnvelope.FromString(encoded)
            return policies.signature_policy(envelope, self._lookup)
        return never

    def _lookup(self, serialized_identity: bytes) -> Enrolled | None:
        try:
            return self._member(serialized_identity)
        except InvalidIdentity:
            return None

    def _parse_member(self, serialized_identity: bytes) -> Enrolled:
        try:
            msp_id, certificate = parse_identity(serialized_identity)
            if msp_id not in self.msps:
                raise InvalidIdentity(f"{msp_id[:100]!r} is not an organisation of the channel")
            return self.msps[msp_id].member(certificate)
        except MALFORMED as error:
            raise InvalidIdentity("the identity holds no readable certificate") from error

    def _capabilities(self, path: str) -> set[str]:
        return set(configuration_pb2.Capabilities.FromString(self.value(path)).capabilities)

    def _add_msp(self, encoded: bytes) -> str:
        wrapper = msp_config_pb2.MSPConfig.FromString(encoded)
        if wrapper.type != _X509_MSP:
            name: str = msp_config_pb2.IdemixMSPConfig.FromString(wrapper.config).name
            self.opaque_msps.add(name)
            return name
        config = msp_config_pb2.FabricMSPConfig.FromString(wrapper.config)
        if config.name not in self.msps:
            self.msps[config.name] = Msp(config, allow_ed25519="V3_0" in self.capabilities)
        elif self.msps[config.name].config != config:
            raise InvalidConfig(f"{config.name} is defined twice, in different ways")
        return self.msps[config.name].id


def _in_good_standing(member: Enrolled) -> Enrolled:
    if member.problem:
        raise InvalidIdentity(member.problem)
    return member


def _groups(group: configtx_pb2.ConfigGroup, path: str) -> Iterator[tuple[str, configtx_pb2.ConfigGroup]]:
    yield path, group
    for name in sorted(group.groups):
        yield from _groups(group.groups[name], f"{path}/{name}")
