"""Blocks that a Fabric 3.1.5 network made, with the codes and the state that its peers gave."""

import json

import pytest
from fabric_protos.common import common_pb2

from gradledger.audit import audit
from gradledger.export import Export
from tests.support.cli import run_json
from tests.support.forge.ledgers import write_blocks


@pytest.fixture
def real(shared):
    return shared / "fabric-blocks"


@pytest.fixture
def expected(real):
    return json.loads((real / "expected.json").read_text())


class FinalState:
    def check_block(self, block, state, config, report):
        assert all(entry.version[0] < block.number for _, entry in state.range("cc"))

    def finish(self, state, report):
        report.sections["state"] = {key: entry.value.hex() for key, entry in state.range("cc")}


@pytest.mark.parametrize("folder", [".", "blocks"])
def test_every_code_is_fabrics(real, expected, folder):
    verdict = run_json("audit", real / folder)
    assert (verdict["ok"], verdict["findings"], verdict["height"]) == (True, [], expected["height"])
    assert verdict["transactions"] == expected["transactions"]
    assert verdict["not_pinned"] == ["genesis", "head"]


@pytest.mark.parametrize("filler", [None, b"", b"\0", b"\xfe"])
def test_codes_and_state_owe_nothing_to_the_stored_codes(real, expected, tmp_path, filler):
    export = Export(real)
    chain = [export.block(number) for number in export.numbers]
    for block in chain if filler is not None else ():
        block.metadata.metadata[common_pb2.TRANSACTIONS_FILTER] = filler * len(block.data.data)
    verdict = audit(write_blocks(tmp_path, chain), rules=[FinalState()]).to_json()
    assert verdict["transactions"] == expected["transactions"]
    assert verdict["state"] == expected["state"]
    assert {finding["check"] for finding in verdict["findings"]} == (set() if filler is None else {7})
