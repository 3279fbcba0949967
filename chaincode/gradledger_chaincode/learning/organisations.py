"""What an admin records of its own organisation: update keys, its endpoint and its data sets.

These records belong to no job, and are all of format 1.
"""

from cryptography.exceptions import UnsupportedAlgorithm

from gradledger_chaincode.contract import Context, ContractError, Refusal
from gradledger_chaincode.learning import format1, keys
from gradledger_chaincode.learning.reads import read
from gradledger_chaincode.learning.records import RSA_BITS, Budget, DataSet, Endpoint, UpdateKey
from gradledger_chaincode.learning.writes import parse, write, write_once


def register_key(context: Context, pem: bytes) -> bytes:
    key = UpdateKey(public_key=pem.decode())
    try:
        key_id = key.id
    except (ValueError, UnsupportedAlgorithm):
        raise ContractError(
            f"an update key is a PEM RSA public key of {RSA_BITS[0]} to {RSA_BITS[-1]} bits", Refusal.INVALID
        ) from None
    write_once(context, keys.update_key(context.caller.org, key_id), format1.encode(key))
    return key_id.encode()


def revoke_key(context: Context, key_id: bytes) -> None:
    place = keys.update_key(context.caller.org, key_id.decode())
    key = read(context.state, place, UpdateKey)
    if key is None:
        raise ContractError(f"{context.caller.org} has no such update key", Refusal.NOT_FOUND)
    write(context, place, format1.encode(UpdateKey(public_key=key.public_key, revoked=True)))


def set_endpoint(context: Context, address: bytes) -> None:
    endpoint = Endpoint.at(address.decode())
    write(context, keys.endpoint(context.caller.org), format1.encode(endpoint))


def register_dataset(context: Context, record: bytes) -> None:
    dataset, org = parse(record, DataSet), context.caller.org
    budget = read(context.state, keys.budget(org, dataset.name), Budget) or Budget(version=0)
    if dataset.version != budget.version + 1:
        raise ContractError(
            f"the next version of {dataset.name} is {budget.version + 1}", Refusal.OUT_OF_ORDER
        )
    renewed = Budget(version=dataset.version, reserved=budget.reserved)
    write(context, keys.budget(org, dataset.name), format1.encode(renewed))
    write(context, keys.dataset(org, dataset.name, dataset.version), format1.encode(dataset))
