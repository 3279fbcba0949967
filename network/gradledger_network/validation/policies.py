"""Policies, compiled into functions of the distinct members who signed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fabric_protos.common import configtx_pb2, policies_pb2
from fabric_protos.msp import msp_principal_pb2 as principals
from google.protobuf.message import DecodeError

from gradledger_network.validation.errors import InvalidConfig
from gradledger_network.validation.msp import Enrolled

Policy = Callable[[Sequence[Enrolled]], bool]
Lookup = Callable[[bytes], Enrolled | None]
_Principal = Callable[[Enrolled], bool]
_Rule = Callable[[Sequence[Enrolled], frozenset[int]], frozenset[int] | None]
"""From the signers already used to those used once the rule is met; None if it is not."""

MAX_PRINCIPAL_NESTING = 32
_ROLES = {number: name.lower() for name, number in principals.MSPRole.MSPRoleType.items()}


def never(_: object) -> bool:
    return False


def group_policies(group: configtx_pb2.ConfigGroup, path: str, lookup: Lookup) -> dict[str, Policy]:
    """Every policy in and below a config group, by absolute path."""
    policies: dict[str, Policy] = {}
    for name, child in group.groups.items():
        policies |= group_policies(child, f"{path}/{name}", lookup)
    for name, item in group.policies.items():
        if item.policy.type == policies_pb2.Policy.SIGNATURE:
            envelope = policies_pb2.SignaturePolicyEnvelope.FromString(item.policy.value)
            policies[f"{path}/{name}"] = signature_policy(envelope, lookup)
        elif item.policy.type == policies_pb2.Policy.IMPLICIT_META:
            meta = policies_pb2.ImplicitMetaPolicy.FromString(item.policy.value)
            below = [policies.get(f"{path}/{child}/{meta.sub_policy}", never) for child in group.groups]
            needed = {meta.ANY: 1, meta.ALL: len(below), meta.MAJORITY: len(below) // 2 + 1}.get(meta.rule, 0)
            policies[f"{path}/{name}"] = at_least(min(needed, len(below)), below)
        else:
            raise InvalidConfig(f"the policy {path}/{name} is of an unknown type")
    return policies


def at_least(count: int, policies: Sequence[Policy]) -> Policy:
    return lambda signers: sum(policy(signers) for policy in policies) >= count


def any_member_of(msp_id: str) -> Policy:
    return lambda signers: any(signer.msp_id == msp_id and not signer.problem for signer in signers)


def signature_policy(envelope: policies_pb2.SignaturePolicyEnvelope, lookup: Lookup) -> Policy:
    if envelope.version != 0:
        raise InvalidConfig(f"a signature policy has the unknown version {envelope.version}")
    rule = _rule(envelope.rule, [_principal(each, lookup) for each in envelope.identities])
    return lambda signers: rule(signers, frozenset()) is not None


def _rule(rule: policies_pb2.SignaturePolicy, known: list[_Principal]) -> _Rule:
    """Fabric is greedy: each rule takes the first unused signer that fits, and never gives one back."""
    if rule.HasField("n_out_of"):
        needed, parts = rule.n_out_of.n, [_rule(part, known) for part in rule.n_out_of.rules]

        def enough(signers: Sequence[Enrolled], used: frozenset[int]) -> frozenset[int] | None:
            met = 0
            for part in parts:
                if (now_used := part(signers, used)) is not None:
                    met, used = met + 1, now_used
            return used if met >= needed else None

        return enough
    if not rule.HasField("signed_by") or not 0 <= rule.signed_by < len(known):
        raise InvalidConfig("a signature policy names no signer")
    fits = known[rule.signed_by]
    return lambda signers, used: next(
        (used | {index} for index, signer in enumerate(signers) if index not in used and fits(signer)), None
    )


def _principal(principal: principals.MSPPrincipal, lookup: Lookup, depth: int = 0) -> _Principal:
    """A principal that cannot be read is one that nobody meets."""
    kind, encoded = principal.principal_classification, principal.principal
    try:
        if kind == principal.ROLE:
            return _role(principals.MSPRole.FromString(encoded))
        if kind == principal.IDENTITY:
            named = lookup(encoded)
            if named and not named.problem:
                return lambda m: (m.msp_id, m.canonical) == (named.msp_id, named.canonical)
        if kind == principal.ORGANIZATION_UNIT:
            return _unit(principals.OrganizationUnit.FromString(encoded))
        if kind == principal.ANONYMITY:
            anonymity = principals.MSPIdentityAnonymity.FromString(encoded)
            return lambda _: bool(anonymity.anonymity_type == anonymity.NOMINAL)
        if kind == principal.COMBINED and depth < MAX_PRINCIPAL_NESTING:
            combined = principals.CombinedPrincipal.FromString(encoded).principals
            parts = [_principal(part, lookup, depth + 1) for part in combined]
            return lambda member: bool(parts) and all(part(member) for part in parts)
    except DecodeError:
        pass
    return never


def _role(principal: principals.MSPRole) -> _Principal:
    msp_id, role = principal.msp_identifier, _ROLES.get(principal.role, "unknown")
    # Fabric does not validate a certificate that the organisation lists as an admin's.
    return lambda member: (
        member.msp_id == msp_id
        and (
            (role == "admin" and member.listed_admin)
            or (not member.problem and role in ("member", member.node_role))
        )
    )


def _unit(unit: principals.OrganizationUnit) -> _Principal:
    return lambda member: (
        not member.problem
        and (member.msp_id, member.certifiers) == (unit.msp_identifier, unit.certifiers_identifier)
        and unit.organizational_unit_identifier in member.units
    )
