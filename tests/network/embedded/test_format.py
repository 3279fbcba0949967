"""`format-1.zip` holds a ledger written by release 0.1. Every later release must read it."""

import json
import shutil
from contextlib import closing
from pathlib import Path

from gradledger_gateway import blocks
from gradledger_network.embedded.ledger import Ledger
from gradledger_network.embedded.private import PrivateStore
from gradledger_network.validation.definitions import read_definition


def test_format_1_opens(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    with (
        closing(Ledger(tmp_path / "main.ledger.db")) as ledger,
        closing(PrivateStore(tmp_path / "main.private.db")) as private,
    ):
        assert read_definition(ledger, "learning").sequence == 1
        changes = list(ledger.history("learning", "endpoint/org1"))
        assert [json.loads(change.value)["port"] for change in changes] == [2, 1]
        placement = ledger.placement(changes[0].tx_id)
        assert blocks.transactions(ledger.block(placement.block))[0].args == [b"set_endpoint", b"host:2"]
        [sample] = private.range("analytics", "samples-org1", "sample/", "sample0")
        assert ledger.get("analytics", "samples-org1", sample.key_hash.hex()).value == sample.value_hash
        assert b"14.6" in sample.value
