"""Changes to a channel's configuration: each changed item needs the signatures that its mod_policy names."""

from __future__ import annotations

import re
from typing import Any

from fabric_protos.common import common_pb2, configtx_pb2
from google.protobuf.message import DecodeError

from gradledger_network.validation.certificates import signer
from gradledger_network.validation.config import ChannelConfig
from gradledger_network.validation.errors import InvalidConfig

_Items = dict[tuple[str, str], Any]
"""Groups, values and policies by (kind, absolute path)."""

_NAME = re.compile(r"(?!\.\.?$)[a-zA-Z0-9.-]{1,249}")


def apply_update(
    config: ChannelConfig, update: common_pb2.Envelope
) -> tuple[configtx_pb2.ConfigEnvelope, ChannelConfig]:
    """What a CONFIG_UPDATE envelope makes of a configuration: a config transaction's data, and its meaning.

    Raises `InvalidConfig`. Who may send the envelope is the orderer's to check.
    """
    try:
        group = _updated_group(config, update)
    except DecodeError as error:
        raise InvalidConfig("the configuration update cannot be read") from error
    proposed = configtx_pb2.Config(sequence=config.config.sequence + 1, channel_group=group)
    updated = ChannelConfig(proposed, config.channel_id)
    for section in config.config.channel_group.groups:
        if section not in group.groups:
            raise InvalidConfig(f"the update removes the {section} section")
    for path, msp_id in config.msp_ids.items():
        if updated.msp_ids.get(path, msp_id) != msp_id:
            raise InvalidConfig(f"the update changes the MSP id of {path}")
    return configtx_pb2.ConfigEnvelope(config=proposed, last_update=update), updated


def next_config(config: ChannelConfig, data: bytes) -> ChannelConfig:
    """The configuration in a config transaction's data, if it is what the update beside it makes."""
    try:
        stated = configtx_pb2.ConfigEnvelope.FromString(data)
    except DecodeError as error:
        raise InvalidConfig("the configuration cannot be read") from error
    _, updated = apply_update(config, stated.last_update)
    if updated.config != stated.config:
        raise InvalidConfig("the configuration is not what its signed update makes of the one before")
    return updated


def _updated_group(config: ChannelConfig, envelope: common_pb2.Envelope) -> configtx_pb2.ConfigGroup:
    payload = common_pb2.Payload.FromString(envelope.payload)
    if common_pb2.ChannelHeader.FromString(payload.header.channel_header).type != common_pb2.CONFIG_UPDATE:
        raise InvalidConfig("the envelope holds no configuration update")
    signed = configtx_pb2.ConfigUpdateEnvelope.FromString(payload.data)
    update = configtx_pb2.ConfigUpdate.FromString(signed.config_update)
    if update.channel_id != config.channel_id:
        raise InvalidConfig(f"the update is for channel {update.channel_id!r}, not {config.channel_id!r}")

    current = _flatten(config.config.channel_group)
    read = _flatten(update.read_set) if update.HasField("read_set") else {}
    written = _flatten(update.write_set) if update.HasField("write_set") else {}
    for key, item in read.items():
        if key not in current or current[key].version != item.version:
            raise InvalidConfig(f"{key[1]} has changed since the update was made; make the update again")
    changed = {k: item for k, item in written.items() if k not in read or read[k].version != item.version}
    if not changed:
        raise InvalidConfig("the update changes nothing")
    _authorise(config, current, changed, _signers(signed))
    return _rebuild(current | changed, "/Channel")


def _signers(signed: configtx_pb2.ConfigUpdateEnvelope) -> tuple[bytes, ...]:
    signers = (
        signer(
            common_pb2.SignatureHeader.FromString(each.signature_header).creator,
            each.signature,
            each.signature_header + signed.config_update,
        )
        for each in signed.signatures
    )
    return tuple(filter(None, signers))


def _authorise(config: ChannelConfig, current: _Items, changed: _Items, signers: tuple[bytes, ...]) -> None:
    for (kind, path), item in changed.items():
        if not all(map(_NAME.fullmatch, item.mod_policy.removeprefix("/").split("/"))):
            raise InvalidConfig(f"{path} has no valid mod_policy")
        old = current.get((kind, path))
        version = 0 if old is None else old.version + 1
        if item.version != version:
            raise InvalidConfig(
                f"{path} must get version {version}, not {item.version}; make the update again"
            )
        if old is None:
            continue  # it takes effect only through a new version of its group
        group = path if kind == "groups" else path.rpartition("/")[0]
        policy = old.mod_policy if old.mod_policy.startswith("/") else f"{group}/{old.mod_policy}"
        if not config.satisfies(config.policy(policy), signers):
            raise InvalidConfig(f"changing {path} needs signatures that meet the policy {policy}")


def _flatten(group: configtx_pb2.ConfigGroup, path: str = "/Channel") -> _Items:
    items: _Items = {("groups", path): group}
    for kind in ("groups", "values", "policies"):
        for name, item in getattr(group, kind).items():
            if not _NAME.fullmatch(name):
                raise InvalidConfig(f"{name[:100]!r} is not a valid name in {path}")
            items |= (
                _flatten(item, f"{path}/{name}") if kind == "groups" else {(kind, f"{path}/{name}"): item}
            )
    return items


def _rebuild(items: _Items, path: str) -> configtx_pb2.ConfigGroup:
    """A group holds the items that its newest version lists."""
    listed = items["groups", path]
    # Fabric repairs the empty mod_policy that its first release wrote.
    default = "Admins" if ("values", "/Channel/Orderer/Capabilities") in items else ""
    group = configtx_pb2.ConfigGroup(version=listed.version, mod_policy=listed.mod_policy or default)
    for name in listed.groups:
        group.groups[name].CopyFrom(_rebuild(items, f"{path}/{name}"))
    for kind in ("values", "policies"):
        for name in getattr(listed, kind):
            item = getattr(group, kind)[name]
            item.CopyFrom(items[kind, f"{path}/{name}"])
            item.mod_policy = item.mod_policy or default
    return group
