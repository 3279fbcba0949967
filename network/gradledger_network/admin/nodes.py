"""Adding, moving and rebuilding a member's nodes.

A change is first only a plan, in `private/ORG/planned`. The folder takes it up once every channel has it,
so a change that fails or is never signed leaves the nodes as they were.
"""

import json
import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from gradledger_base.errors import InputError
from gradledger_base.files import write_atomically
from gradledger_network.admin.authority import Authority
from gradledger_network.admin.founding import plan_nodes
from gradledger_network.channels import membership
from gradledger_network.folder import NetworkFolder
from gradledger_network.host.ports import require_free
from gradledger_network.layout.documents import read_json
from gradledger_network.layout.spec import MAX_NODES, parse_organisation
from gradledger_network.layout.topology import Node, as_document
from gradledger_network.validation.config import ChannelConfig


class Place(TypedDict, total=False):
    """Fields of `network.yaml`."""

    host: str | None
    port: int | None
    listen: str | None
    listen_port: int | None


def addition(folder: NetworkFolder, org: str, kind: str, place: Place) -> Node:
    """The next node of this kind, by default beside the first peer."""
    member = folder.member(org)
    if kind not in ("peer", "orderer") or member.auditor:
        raise InputError("an organisation can add a peer or an orderer, and an auditor neither")
    if (number := len(member.peers if kind == "peer" else member.orderers)) >= MAX_NODES:
        raise InputError(f"an organisation has at most {MAX_NODES} {kind}s")
    name, first = f"{kind}{number}.{org}", member.peers[0]
    beside = _planned(folder, org).get(name) or replace(
        first, kind="orderer" if kind == "orderer" else "peer", port=0, listen_port=0
    )
    node = replace(_placed(folder, beside, place), name=name)
    if folder.runtime:
        require_free([node])
    return node


def move(folder: NetworkFolder, org: str, name: str, place: Place) -> Node:
    old = own_node(folder, org, name)
    new = _placed(folder, old, place)
    node = replace(
        old, host=new.host, port=new.port, listen_host=new.listen_host, listen_port=new.listen_port
    )
    if node == old:
        raise InputError(f"{name} is there already: give a new --host, --port, --listen or --listen-port")
    if folder.runtime:
        host, port = node.listening
        require_free([Node(name, org, node.kind, host, 0 if port == old.listening[1] else port)])
    return node


def own_node(folder: NetworkFolder, org: str, name: str) -> Node:
    if not (node := folder.member(org).node(name)):
        raise InputError(
            f"{org} has no node {name}, only {', '.join(each.name for each in folder.nodes(org))}"
        )
    return node


def certified(folder: NetworkFolder, node: Node, *, afresh: bool = False) -> Node:
    """The node with certificates for its place. They are still good for where it runs now."""
    planned = _planned(folder, node.org).get(node.name)
    if planned and planned.address == node.address and planned.hosts == node.hosts:
        return replace(node, tls_certificate=planned.tls_certificate)  # Some channel may have it already.
    authority = Authority(node.org, folder.private_dir(node.org))
    if folder.holds(node.org, node.name):
        authority.renew_tls(folder.credentials(node.org, node.name), node.hosts)
    else:
        authority.issue(node.name, node.kind, node.hosts)
    old = folder.member(node.org).node(node.name)
    if node.kind == "peer" or (old and old.address == node.address and not afresh):
        return node
    return replace(
        node, tls_certificate=folder.credentials(node.org, node.name).tls_certificate_path.read_text()
    )


def plan(folder: NetworkFolder, node: Node) -> None:
    path = _plans(folder, node.org) / f"{node.name}.json"
    path.parent.mkdir(exist_ok=True)
    document, version = as_document(node)
    write_atomically(path, json.dumps({"version": version, **document}).encode())


def as_listed(node: Node) -> Node:
    """What a channel's configuration says of a node."""
    return replace(node.public(), former_addresses=())


def listed(config: ChannelConfig, node: Node) -> Node | None:
    return membership.members(config)[node.org].node(node.name)


def take_up(folder: NetworkFolder, org: str, configs: Sequence[ChannelConfig]) -> list[str]:
    """Record the planned nodes that all channels now have, and return their names."""
    taken = []
    for name, node in _planned(folder, org).items():
        if all(listed(config, node) == as_listed(node) for config in configs):
            member = folder.member(org)
            old = member.node(name)
            if old and old.address == node.address and old.tls_certificate != node.tls_certificate:
                write_atomically(folder.credentials(org, name).generation_path, secrets.token_hex(8).encode())
            folder.save(folder.topology.with_member(member.with_node(node.after(old))))
            (_plans(folder, org) / f"{name}.json").unlink()
            taken.append(name)
    return taken


def _placed(folder: NetworkFolder, node: Node, place: Place) -> Node:
    """A node of this kind, with what `place` gives and the rest as `node` has it."""
    had = {"host": node.host, "listen": node.listen_host, "port": node.port, "listen_port": node.listen_port}
    given = {key: value for key, value in place.items() if value is not None}
    fields = {key: value or None for key, value in had.items()} | given
    ports = {key: fields.pop(key) for key in ("port", "listen_port")}
    spec = parse_organisation({"name": node.org, **fields, f"{node.kind}s": [ports]}, "the node")
    return plan_nodes([spec], folder.nodes())[-1]


def _planned(folder: NetworkFolder, org: str) -> dict[str, Node]:
    paths = _plans(folder, org).glob("*.json")
    return {path.stem: read_json(path, Node, "a planned node") for path in paths}


def _plans(folder: NetworkFolder, org: str) -> Path:
    return folder.private_dir(org) / "planned"
