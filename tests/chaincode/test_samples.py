"""A peer's private store is not hashed on reading, so the contract checks it."""

import hashlib
import json

import pytest

from gradledger_chaincode import load_contract
from gradledger_chaincode.contract import Caller, Context, ContractError


class EditablePeer:
    """Private values that a database administrator can change, beside hashes that they cannot."""

    def __init__(self):
        self.values, self.hashes = {}, {}

    def put_private(self, collection, key, value):
        self.values[key], self.hashes[key] = value, hashlib.sha256(value).digest()

    def get_private(self, collection, key):
        return self.values.get(key)

    def private_hash(self, collection, key):
        return self.hashes.get(key)

    def call(self, function, **transient):
        context = Context("tx", Caller("org1", "client"), self, "org1", transient)
        return load_contract("analytics").invoke(context, [function.encode()])

    def add(self, *samples):
        batch = {"samples": [("ann", sample) for sample in samples], "nonce": "0" * 64}
        self.call("add_samples", batch=json.dumps(batch).encode())


@pytest.mark.parametrize(
    ("prefix", "edit"),
    [
        ("sample/", lambda value: value.replace(b"18.1", b"14.1")),
        ("sample/", lambda value: None),
        ("athlete/", lambda value: json.dumps(json.loads(value) | {"samples": {}}).encode()),
    ],
)
def test_an_altered_or_hidden_sample_is_not_served(prefix, edit):
    peer = EditablePeer()
    peer.add({"markers": {"HGB": 18.1}})
    assert b"18.1" in peer.call("read_samples", athlete=b"ann")
    key = next(key for key in peer.values if key.startswith(prefix))
    peer.values[key] = edit(peer.values[key])
    with pytest.raises(ContractError, match="does not match its hash"):
        peer.call("read_samples", athlete=b"ann")


def test_only_a_correction_changes_a_sample_even_within_one_batch():
    peer = EditablePeer()
    with pytest.raises(ContractError, match="this is no correction"):
        peer.add({"markers": {"HGB": 18.1}}, {"markers": {"HGB": 14.1}})
    assert not peer.values
