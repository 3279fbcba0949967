"""Fabric's `_lifecycle` chaincode: organisations approve a definition privately, then one commits it.

The keys and values are Fabric's, so that one validator reads both runtimes' ledgers.
"""

import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from fabric_protos.peer import collection_pb2, policy_pb2
from fabric_protos.peer.lifecycle import chaincode_definition_pb2 as parts_pb2
from fabric_protos.peer.lifecycle import db_pb2, lifecycle_pb2
from google.protobuf.message import DecodeError

from gradledger_chaincode.contract import Caller, ContractError
from gradledger_network.embedded.simulation import Simulation
from gradledger_network.validation.config import APPLICATION
from gradledger_network.validation.definitions import BUILT_IN_VALIDATION, IMPLICIT_COLLECTION

APPROVE = "ApproveChaincodeDefinitionForMyOrg"
_NAME = re.compile(r"[a-zA-Z0-9]+([-_][a-zA-Z0-9]+)*")
_VERSION = re.compile(r"[A-Za-z0-9_.+-]+")
_PARAMETERS = ("EndorsementInfo", "ValidationInfo", "Collections")
_DEFAULT_POLICY = policy_pb2.ApplicationPolicy(channel_config_policy_reference=f"{APPLICATION}/Endorsement")

Fields = Mapping[str, bytes]
"""A record's fields by name, each an encoded `StateData`."""


class Lifecycle:
    """One call on a peer of `org`."""

    def __init__(self, state: Simulation, org: str, caller: Caller) -> None:
        self._state = state
        self._org = org
        self._caller = caller

    def invoke(self, call: Sequence[bytes]) -> bytes:
        functions = {
            APPROVE: self._approve,
            "CheckCommitReadiness": self._check_readiness,
            "CommitChaincodeDefinition": self._commit,
            "QueryChaincodeDefinition": self._query,
        }
        name = call[0].decode(errors="replace") if len(call) == 2 else ""
        if name not in functions:
            raise ContractError(f"_lifecycle takes one of {', '.join(functions)}, and one argument")
        try:
            answer = functions[name](getattr(lifecycle_pb2, f"{name}Args").FromString(call[1]))
        except DecodeError:
            raise ContractError(f"the argument of {name} cannot be read") from None
        return bytes(getattr(lifecycle_pb2, f"{name}Result")(**answer).SerializeToString(deterministic=True))

    def _approve(self, request: Any) -> dict[str, Any]:
        if self._caller != Caller(self._org, "admin"):
            raise ContractError(f"access denied: only an admin of {self._org} approves on its peer")
        name, sequence, current = request.name, request.sequence, self._sequence(request.name)
        parameters = _parameters(request)
        if sequence < 1 or sequence not in (current, current + 1):
            raise ContractError(f"requested sequence is {sequence}, but the next one is {current + 1}")
        if sequence == current and parameters != self._committed(name):
            raise ContractError(
                f"attempted to redefine the current committed sequence ({current}) with different parameters"
            )
        package = {"PackageID": _data(String=request.source.local_package.package_id)}
        records = _approval(name, sequence, parameters)
        records |= _record("chaincode-sources", f"{name}#{sequence}", "ChaincodeLocalPackage", package)
        if self._holds(self._org, records):
            raise ContractError(
                f"attempted to redefine sequence ({sequence}) of {name} with unchanged content"
            )
        for key, value in records.items():
            self._state.put_private(IMPLICIT_COLLECTION + self._org, key, value)
        return {}

    def _check_readiness(self, request: Any) -> dict[str, Any]:
        if request.sequence != (following := self._sequence(request.name) + 1):
            raise ContractError(
                f"requested sequence is {request.sequence}, but new definition must be sequence {following}"
            )
        return {"approvals": self._approvals(request.name, request.sequence, _parameters(request))}

    def _commit(self, request: Any) -> dict[str, Any]:
        """Each endorser vouches for its own approval. The lifecycle policy then makes them a majority."""
        if not self._check_readiness(request)["approvals"][self._org]:
            raise ContractError(f"chaincode definition not agreed to by this org ({self._org})")
        fields = {"Sequence": _data(Int64=request.sequence), **_parameters(request)}
        for key, value in _record("namespaces", request.name, "ChaincodeDefinition", fields).items():
            if self._state.get(key) != value:
                self._state.put(key, value)
        return {}

    def _query(self, request: Any) -> dict[str, Any]:
        if not (sequence := self._sequence(request.name)):
            raise ContractError(f"namespace {request.name} is not defined")
        parameters = self._committed(request.name)
        encoded = [db_pb2.StateData.FromString(parameters[field]).Bytes for field in _PARAMETERS]
        endorsement = parts_pb2.ChaincodeEndorsementInfo.FromString(encoded[0])
        validation = parts_pb2.ChaincodeValidationInfo.FromString(encoded[1])
        return {
            "sequence": sequence,
            "version": endorsement.version,
            "endorsement_plugin": endorsement.endorsement_plugin,
            "init_required": endorsement.init_required,
            "validation_plugin": validation.validation_plugin,
            "validation_parameter": validation.validation_parameter,
            "collections": collection_pb2.CollectionConfigPackage.FromString(encoded[2]),
            "approvals": self._approvals(request.name, sequence, parameters),
        }

    def _sequence(self, name: str) -> int:
        return int(db_pb2.StateData.FromString(self._field(name, "Sequence")).Int64)

    def _committed(self, name: str) -> Fields:
        return {field: self._field(name, field) for field in _PARAMETERS}

    def _field(self, name: str, field: str) -> bytes:
        return self._state.get(f"namespaces/fields/{name}/{field}") or b""

    def _approvals(self, name: str, sequence: int, parameters: Fields) -> dict[str, bool]:
        approval = _approval(name, sequence, parameters)
        return {org: self._holds(org, approval) for org in self._state.config.application_orgs}

    def _holds(self, org: str, records: Mapping[str, bytes]) -> bool:
        return all(
            self._state.private_hash(IMPLICIT_COLLECTION + org, key) == sha256(value).digest()
            for key, value in records.items()
        )


def _parameters(request: Any) -> Fields:
    if not (_NAME.fullmatch(request.name) and _VERSION.fullmatch(request.version)):
        raise ContractError("invalid chaincode name or version")
    endorsement = parts_pb2.ChaincodeEndorsementInfo(
        version=request.version,
        init_required=request.init_required,
        endorsement_plugin=request.endorsement_plugin or "escc",
    )
    validation = parts_pb2.ChaincodeValidationInfo(
        validation_plugin=request.validation_plugin or BUILT_IN_VALIDATION,
        validation_parameter=request.validation_parameter or _DEFAULT_POLICY.SerializeToString(),
    )
    parts = zip(_PARAMETERS, (endorsement, validation, request.collections), strict=True)
    return {field: _data(Bytes=part.SerializeToString()) for field, part in parts}


def _approval(name: str, sequence: int, parameters: Fields) -> dict[str, bytes]:
    return _record("namespaces", f"{name}#{sequence}", "ChaincodeParameters", parameters)


def _record(table: str, name: str, datatype: str, fields: Fields) -> dict[str, bytes]:
    metadata = db_pb2.StateMetadata(datatype=datatype, fields=list(fields)).SerializeToString()
    values = {f"{table}/fields/{name}/{field}": value for field, value in fields.items()}
    return {f"{table}/metadata/{name}": metadata, **values}


def _data(**value: object) -> bytes:
    return bytes(db_pb2.StateData(**value).SerializeToString())
