"""Chaincode definitions, as `_lifecycle` stores them."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from fabric_protos.peer import collection_pb2
from fabric_protos.peer.lifecycle import chaincode_definition_pb2, db_pb2
from google.protobuf.message import DecodeError

from gradledger_network.validation.config import ChannelConfig
from gradledger_network.validation.policies import Policy, never
from gradledger_network.validation.state import StateView

LIFECYCLE = "_lifecycle"
IMPLICIT_COLLECTION = "_implicit_org_"
BUILT_IN_VALIDATION = "vscc"
_FIELDS = ("Sequence", "EndorsementInfo", "ValidationInfo", "Collections")


class Definition(NamedTuple):
    name: str
    sequence: int
    version: str
    validation_plugin: str
    policy: bytes  # an ApplicationPolicy
    collections: dict[str, collection_pb2.StaticCollectionConfig]

    def endorsement_policy(self, config: ChannelConfig, collection: str = "") -> Policy:
        """Who must endorse a write to a key that has no policy of its own."""
        if collection.startswith(IMPLICIT_COLLECTION):
            return config.org_policy(collection.removeprefix(IMPLICIT_COLLECTION))
        if collection:
            if collection not in self.collections:
                return never
            if own := self.collections[collection].endorsement_policy.SerializeToString():
                return config.application_policy(own)
        return config.lifecycle_policy if self.name == LIFECYCLE else config.application_policy(self.policy)


def read_definition(state: StateView, name: str) -> Definition | None:
    """A chaincode's committed definition; None if it has none that can be used."""
    if name == LIFECYCLE:
        return Definition(LIFECYCLE, 0, "", BUILT_IN_VALIDATION, b"", {})
    keys = [f"namespaces/metadata/{name}", *(f"namespaces/fields/{name}/{field}" for field in _FIELDS)]
    entries = [state.get(LIFECYCLE, "", key) for key in keys]
    if entries[0] is None:
        return None
    try:
        return _decode(name, *(entry.value if entry else b"" for entry in entries))
    except DecodeError:
        return None


@lru_cache(maxsize=256)
def _decode(name: str, metadata: bytes, *fields: bytes) -> Definition | None:
    sequence, endorsement, validation, collections = map(db_pb2.StateData.FromString, fields)
    rules = chaincode_definition_pb2.ChaincodeValidationInfo.FromString(validation.Bytes)
    is_chaincode = db_pb2.StateMetadata.FromString(metadata).datatype == "ChaincodeDefinition"
    if not (is_chaincode and rules.validation_plugin and rules.validation_parameter):
        return None
    package = collection_pb2.CollectionConfigPackage.FromString(collections.Bytes)
    return Definition(
        name,
        sequence.Int64,
        chaincode_definition_pb2.ChaincodeEndorsementInfo.FromString(endorsement.Bytes).version,
        rules.validation_plugin,
        rules.validation_parameter,
        {each.static_collection_config.name: each.static_collection_config for each in package.config},
    )
