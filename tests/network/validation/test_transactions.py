"""Each case runs on our validator alone, and on real Fabric."""

from collections import Counter

import pytest

from gradledger.audit import audit
from gradledger_gateway.blocks import stored_codes
from gradledger_gateway.rwsets import RangeRead
from gradledger_network.validation.ranges import summarise
from tests.support.forge.ledgers import names, write_blocks
from tests.support.forge.transactions import collection, definition, hashed, keys, signed_by
from tests.support.forge.workload import Workload

OK, POLICY, MVCC, PHANTOM = (
    "VALID",
    "ENDORSEMENT_POLICY_FAILURE",
    "MVCC_READ_CONFLICT",
    "PHANTOM_READ_CONFLICT",
)
SECRET = hashed("secret")


def test_a_collections_policy_replaces_the_chaincodes(ledger):
    ledger.define(
        definition("lab", collections=[collection("own", signed_by("org1.peer")), collection("plain")])
    )
    org1, others = ledger.peers[:1], ledger.peers[1:]
    own, plain = (keys("lab", name, writes={SECRET: b"1"}) for name in ("own", "plain"))
    implicit = keys("lab", "_implicit_org_auditor", writes={SECRET: b"1"})
    assert ledger.commit(
        ledger.transaction(own, endorsers=org1),
        ledger.transaction(own, endorsers=others),
        ledger.transaction(keys("lab", writes={"public": b"1"}), own, endorsers=org1),
        ledger.transaction(keys("lab", "own", reads=[(hashed("absent"), None)]), endorsers=org1),
        ledger.transaction(plain, endorsers=org1),
        ledger.transaction(plain, endorsers=others),
        ledger.transaction(implicit, endorsers=ledger.peers),
        ledger.transaction(implicit, endorsers=[ledger.identity("auditor")]),
    ) == [OK, POLICY, POLICY, POLICY, POLICY, OK, POLICY, OK]


def test_nobody_can_write_to_an_undefined_collection(memory):
    """Not on Fabric 3.1.5, whose peers stop when they commit such a transaction."""
    memory.define(definition("lab"))
    assert memory.commit(memory.transaction(keys("lab", "unknown", writes={SECRET: b"1"}))) == [POLICY]


def test_a_purge_needs_the_collections_policy_and_removes_the_key(ledger):
    ledger.define(definition("purges", collections=[collection("own", signed_by("org1.peer"))]))
    ledger.commit(ledger.transaction(keys("purges", "own", writes={SECRET: b"1"})))
    stale = keys("purges", "own", reads=[ledger.read("purges", SECRET, "own")])
    absent, purge = keys("purges", "own", reads=[(SECRET, None)]), keys("purges", "own", purges=[SECRET])
    assert ledger.commit(
        ledger.transaction(purge, endorsers=ledger.peers[1:]),
        ledger.transaction(stale),
        ledger.transaction(purge, endorsers=ledger.peers[:1]),
        ledger.transaction(stale),
    ) == [POLICY, OK, OK, MVCC]
    assert ledger.commit(ledger.transaction(stale), ledger.transaction(absent)) == [MVCC, OK]


def test_a_private_key_expires_after_its_blocks_to_live(ledger):
    ledger.define(definition("brief", collections=[collection("c", block_to_live=2)]))
    ledger.commit(ledger.transaction(keys("brief", "c", writes={SECRET: b"1"})))
    read = keys("brief", "c", reads=[ledger.read("brief", SECRET, "c")])
    assert [ledger.commit(ledger.transaction(read))[0] for _ in range(4)] == [OK, OK, OK, MVCC]


@pytest.mark.parametrize("where", ["", "private"])
def test_a_keys_own_policy_survives_writes_and_dies_with_the_key(ledger, where):
    name, owner = f"owned{where}", ledger.peers[3:]
    ledger.define(definition(name, collections=[collection("private")]))
    write, delete = (keys(name, where, writes={SECRET: value}) for value in (b"1", None))
    claim = keys(name, where, policies={SECRET: signed_by("org4.peer")})
    ledger.commit(ledger.transaction(claim))  # nothing to attach it to yet
    assert ledger.commit(ledger.transaction(write)) == [OK]
    assert ledger.commit(ledger.transaction(claim), ledger.transaction(write, endorsers=ledger.peers)) == [
        OK,
        POLICY,
    ]
    assert ledger.commit(ledger.transaction(write), ledger.transaction(write, endorsers=owner)) == [
        POLICY,
        OK,
    ]
    assert ledger.commit(ledger.transaction(delete), ledger.transaction(delete, endorsers=owner)) == [
        POLICY,
        OK,
    ]
    assert ledger.commit(ledger.transaction(write, endorsers=owner), ledger.transaction(write)) == [
        POLICY,
        OK,
    ]


def test_a_write_to_another_chaincode_needs_both_policies(ledger):
    ledger.define(definition("caller", signed_by("org1.peer")))
    ledger.define(definition("callee", signed_by("org2.peer")))
    org1, org2, both = ledger.peers[:1], ledger.peers[1:2], ledger.peers[:2]
    call = keys("caller"), keys("callee", writes={"k": b"1"})
    assert ledger.commit(
        ledger.transaction(*call, endorsers=org1),
        ledger.transaction(*call, endorsers=org2),
        ledger.transaction(keys("caller"), keys("callee", reads=[("k", None)]), endorsers=org1),
        ledger.transaction(*call, endorsers=both),
        ledger.transaction(keys("caller"), keys("undefined", writes={"k": b"1"}), endorsers=both),
    ) == [POLICY, POLICY, OK, OK, "INVALID_CHAINCODE"]


def test_a_signature_policy_is_greedy(ledger):
    ledger.define(definition("greedy", signed_by("org1.member", "org1.admin")))
    admin, client = ledger.admins[0], ledger.client
    orders = [client, admin], [admin, client]
    assert ledger.commit(*(ledger.transaction(keys("greedy"), endorsers=each) for each in orders)) == [
        OK,
        POLICY,
    ]


def test_merkle_summaries_of_every_shape(ledger):
    ledger.define(definition("ranges"))
    ledger.commit(ledger.transaction(keys("ranges", writes={f"{n:03}": b"1" for n in range(170)})))
    rows = [(key, entry.version) for key, entry in ledger.state.range("ranges")]
    reads = [
        RangeRead("", rows[count][0], True, summarise(rows[:count], degree))
        for degree in (2, 3, 50)
        for count in range(degree + 1, len(rows))
    ]
    assert {read.seen.level for read in reads} == {1, 2, 3, 4, 5}
    every, longest = keys("ranges", ranges=reads), keys("ranges", ranges=[reads[160]])
    insert = keys("ranges", writes={"100a": b"1"})
    assert ledger.commit(*map(ledger.transaction, [every, longest, insert, longest])) == [OK, OK, OK, PHANTOM]


MALFORMED = [
    ("header", lambda m: setattr(m, "epoch", 1), "BAD_COMMON_HEADER"),
    ("header", lambda m: setattr(m, "tx_id", "chosen"), "BAD_PROPOSAL_TXID"),
    ("header", lambda m: setattr(m, "extension", b"\xff"), "BAD_HEADER_EXTENSION"),
    ("header", lambda m: setattr(m, "extension", b""), "INVALID_OTHER_REASON"),
    ("payload", lambda m: setattr(m, "data", b"\xff"), "INVALID_ENDORSER_TRANSACTION"),
    ("transaction", lambda m: m.actions.extend([m.actions[0]]), "INVALID_ENDORSER_TRANSACTION"),
    ("response", lambda m: setattr(m, "proposal_hash", b"other"), "INVALID_ENDORSER_TRANSACTION"),
    ("response", lambda m: setattr(m, "extension", b""), "BAD_RESPONSE_PAYLOAD"),
    ("action", lambda m: setattr(m, "results", b"\xff"), "BAD_RWSET"),
    ("action", lambda m: setattr(m.chaincode_id, "name", "other"), "INVALID_CHAINCODE"),
    ("action", lambda m: setattr(m.chaincode_id, "version", ""), "INVALID_CHAINCODE"),
    ("action", lambda m: setattr(m, "events", b"\x0a\x05other"), "INVALID_OTHER_REASON"),
    ("results", lambda m: m.ns_rwset.extend([m.ns_rwset[0]]), "ILLEGAL_WRITESET"),
]


def spoiled(ledger, layer, change, **options):
    write = keys("malformed", writes={"k": b"1"})
    return ledger.transaction(write, edit=lambda name, message: name == layer and change(message), **options)


def test_malformed_transactions_spare_their_neighbours(ledger):
    ledger.define(definition("malformed"))
    envelopes = [spoiled(ledger, layer, change) for layer, change, _ in MALFORMED]
    # The sound one goes first: Fabric 3.1.5 waits for ever on a write that follows an unreadable payload.
    assert ledger.commit(spoiled(ledger, None, None), *envelopes) == [OK, *(code for *_, code in MALFORMED)]


def test_envelopes_that_an_honest_orderer_would_not_pass(memory):
    assert memory.commit(
        b"\xff",
        spoiled(memory, "envelope", lambda m: setattr(m, "payload", b"\xff")),
        spoiled(memory, "envelope", lambda m: setattr(m, "signature", memory.client.sign(b"other"))),
        spoiled(memory, "header", lambda m: setattr(m, "channel_id", "other")),
        spoiled(memory, "header", lambda m: setattr(m, "type", 2)),
        spoiled(memory, "header", lambda m: setattr(m, "type", 1)),
        memory.transaction(definition("sound")),
    ) == [
        "INVALID_OTHER_REASON",
        "BAD_PAYLOAD",
        "BAD_CREATOR_SIGNATURE",
        "BAD_CREATOR_SIGNATURE",
        "UNSUPPORTED_TX_PAYLOAD",
        "INVALID_CONFIG_TRANSACTION",
        OK,
    ]


@pytest.mark.parametrize(("seed", "blocks"), [(0, 30), pytest.param(1, 300, marks=pytest.mark.slow)])
def test_a_random_workload_with_conflicts(ledger, tmp_path, seed, blocks):
    Workload(ledger, seed).run(blocks, 16)
    stored = [names(stored_codes(block)) for block in ledger.chain]
    counts = Counter(code for codes in stored[-blocks:] for code in codes)
    assert min(counts[code] for code in (OK, POLICY, MVCC, PHANTOM, "DUPLICATE_TXID")) >= 5, counts

    report = audit(write_blocks(tmp_path, ledger.chain))
    assert report.ok, report.findings
    assert [each.code for each in report.transactions] == [code for codes in stored for code in codes]
