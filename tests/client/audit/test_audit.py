import subprocess
import sys
from copy import deepcopy

import pytest
from fabric_protos.common import common_pb2, configuration_pb2
from fabric_protos.msp import msp_config_pb2, msp_principal_pb2

from gradledger.audit import audit, reading
from gradledger_gateway.blocks import header_bytes, header_hash
from gradledger_gateway.identity import Identity
from gradledger_network.validation.config_update import apply_update
from tests.support.cli import run, run_json
from tests.support.forge.authorities import Authority, set_policy, set_value
from tests.support.forge.ledgers import ORGS, MemoryLedger, signed_block, write_blocks
from tests.support.forge.transactions import definition, keys, signed_by


def places(report):
    return [(finding.check, finding.block) for finding in report.findings]


def hash_of(block):
    return header_hash(block.header).hex()


def test_the_verdict_says_what_was_not_pinned(ledger, tmp_path):
    write_blocks(tmp_path, ledger.chain)
    first, middle, last = (hash_of(ledger.chain[number]) for number in (0, 5, -1))
    assert "Not pinned: block 0" in run("audit", tmp_path).stdout
    assert run_json("audit", tmp_path, "--genesis", first.upper(), "--head", last)["not_pinned"] == []
    assert list(audit(tmp_path, genesis=first).not_pinned) == ["head"]
    earlier = audit(tmp_path, head=middle)
    assert earlier.ok and "after 5" in earlier.not_pinned["head"]
    assert places(audit(tmp_path, genesis=last)) == [(4, 0)]


def test_only_the_head_shows_a_cut_off_tail(ledger, tmp_path):
    write_blocks(tmp_path, ledger.chain[:-2])
    assert audit(tmp_path).ok
    assert "Finding: block 9" in run("audit", tmp_path, "--head", hash_of(ledger.chain[-1]), status=1).stdout


def test_blocks_after_a_gap_are_unchecked(ledger, tmp_path):
    verdict = run_json("audit", write_blocks(tmp_path, ledger.chain[:4] + ledger.chain[5:]), status=1)
    assert [(each["check"], each["place"]) for each in verdict["findings"]] == [(1, "block 4")]
    assert verdict["height"] == 4 and "blocks 4 to 11" in verdict["unchecked"][0]


def test_bad_arguments_get_one_line(ledger, tmp_path):
    good, newer = (write_blocks(tmp_path / name, ledger.chain) for name in ("good", "newer"))
    (newer / "export.json").write_text('{"version": 2}')
    for arguments, advice in [
        ([tmp_path / "absent"], "ledger export"),
        ([good / "blocks" / "0.block"], "ledger export"),
        ([good, "--head", "abc"], "64 hexadecimal"),
        ([newer], "upgrade"),
    ]:
        [line] = run("audit", *arguments, status=2).stderr.splitlines()
        assert advice in line


def test_two_exports_show_a_fork(ledger, tmp_path):
    ours = write_blocks(tmp_path / "ours", ledger.chain)
    rivals = {
        "fork": signed_block(ledger.chain[8], ledger.chain[10].data.data, b"", [ledger.orderer]),
        "did not sign": signed_block(ledger.chain[8], ledger.chain[10].data.data, b"", [ledger.client]),
    }
    for message, rival in rivals.items():
        theirs = write_blocks(tmp_path / "theirs", [*ledger.chain[:9], rival])
        [finding] = run_json("audit", ours, "--against", theirs, status=1)["findings"]
        assert (finding["check"], finding["block"]) == (9, 9) and message in finding["message"]
    behind = audit(ours, against=write_blocks(tmp_path / "behind", ledger.chain[:9]))
    assert behind.ok and "a fork after block 8" in behind.unchecked[0]


def test_an_orderer_cannot_change_the_configuration_alone(ledger, tmp_path):
    def weaken(channel):
        set_policy(channel.groups["Application"], "Endorsement", signed_by("org1.peer"))

    honest, _ = apply_update(
        ledger.config, ledger.update(lambda channel: set_policy(channel, "New", signed_by()))
    )
    enlarged, undersigned = deepcopy(honest), apply_update(ledger.config, ledger.update(weaken))[0]
    weaken(enlarged.config.channel_group)
    undersigned.last_update.CopyFrom(ledger.update(weaken, ledger.admins[:2]))
    for config, expected in (honest, []), (enlarged, [(6, 12)]), (undersigned, [(6, 12)]):
        block = signed_block(ledger.chain[-1], [ledger.config_transaction(config)], b"\0", [ledger.orderer])
        assert places(audit(write_blocks(tmp_path, [*ledger.chain, block]))) == expected


@pytest.mark.parametrize(("signing", "ok"), [([0, 1, 3], True), ([0, 1], False), ([0, 1, 1], False)])
def test_a_bft_block_needs_a_quorum_of_consenters(keys_folder, tmp_path, signing, ok):
    ledger = MemoryLedger(keys_folder)
    nodes = [ledger.identity(org) for org in ORGS]

    def use_bft(channel):
        mapping = [
            {"id": n + 1, "msp_id": node.msp_id, "identity": node.certificate_pem}
            for n, node in enumerate(nodes)
        ]
        set_value(
            channel.groups["Orderer"], "Orderers", configuration_pb2.Orderers(consenter_mapping=mapping)
        )
        named = [
            msp_principal_pb2.MSPPrincipal(principal_classification="IDENTITY", principal=n.serialized)
            for n in nodes
        ]
        set_policy(channel.groups["Orderer"], "BlockValidation", signed_by(*named, needed=3))

    assert ledger.reconfigure(use_bft)
    block = signed_block(ledger.chain[-1], [ledger.transaction(definition("cc"))], b"\0", [])
    signed = common_pb2.Metadata(value=b"view")
    for index in signing:
        who = common_pb2.IdentifierHeader(identifier=index + 1).SerializeToString()
        signature = nodes[index].sign(signed.value + who + header_bytes(block.header))
        signed.signatures.add(identifier_header=who, signature=signature)
    block.metadata.metadata[common_pb2.SIGNATURES] = signed.SerializeToString()
    assert places(audit(write_blocks(tmp_path, [*ledger.chain, block]))) == ([] if ok else [(5, 2)])


def test_what_cannot_be_recomputed_is_reported_as_unchecked(ledger, tmp_path):
    def add_idemix(channel):
        group = channel.groups["Application"].groups["anonymous"]
        group.mod_policy = "Admins"
        idemix = msp_config_pb2.IdemixMSPConfig(name="anonymous").SerializeToString()
        set_value(group, "MSP", msp_config_pb2.MSPConfig(type=1, config=idemix))

    assert ledger.reconfigure(add_idemix)
    ledger.define(definition("custom", plugin="theirs"))
    anonymous = Identity("anonymous", b"a proof", Authority("").key)
    envelopes = [ledger.transaction(keys("custom")), ledger.transaction(definition("cc"), creator=anonymous)]
    block = signed_block(ledger.chain[-1], envelopes, b"\0\0", [ledger.orderer])
    report = audit(write_blocks(tmp_path, [*ledger.chain, block]))
    assert report.ok and [each.code for each in report.transactions[-2:]] == ["UNCHECKED"] * 2
    assert "plugin" in report.unchecked[0] and "Idemix" in report.unchecked[1]
    assert ledger.commit(*envelopes) == ["INVALID_OTHER_REASON"] * 2  # a peer has no stored code to trust


def test_a_stored_code_cannot_invent_the_old_lifecycle(ledger, tmp_path):
    unendorsed = ledger.transaction(keys("lscc", writes={"cc": b"1"}), endorsers=[])
    block = signed_block(ledger.chain[-1], [unendorsed], b"\0", [ledger.orderer])
    assert places(audit(write_blocks(tmp_path, [*ledger.chain, block]))) == [(7, 12)]


def test_several_processes_give_the_same_report(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BATCH_BYTES", 1)
    monkeypatch.setattr(reading, "BYTES_WORTH_PROCESSES", 1)
    write_blocks(tmp_path, ledger.chain)
    (tmp_path / "blocks" / "10.block").write_bytes(b"\xff")
    report = audit(tmp_path, processes=2)
    assert report == audit(tmp_path) and places(report) == [(1, 10)]


def test_the_audit_loads_neither_torch_nor_grpc(ledger, tmp_path):
    script = "import sys, gradledger.audit as a; assert a.audit(sys.argv[1]).ok; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script, write_blocks(tmp_path, ledger.chain)], text=True
    )
    assert {"torch", "grpc"}.isdisjoint(loaded.split())
