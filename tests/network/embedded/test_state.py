"""The peer's `State`, over a real ledger and through the real validator."""

import asyncio
import random
from itertools import islice

import pytest
from fabric_protos.common import common_pb2
from fabric_protos.peer import proposal_pb2

from gradledger_chaincode.contract import Change, StateError
from gradledger_gateway import blocks
from gradledger_gateway.blocks import TransactionView
from gradledger_gateway.messages import signed_proposal
from gradledger_gateway.rwsets import MerkleSummary, key_sets
from gradledger_network.embedded import limits
from gradledger_network.embedded.channel import Channel
from gradledger_network.embedded.nodes import load_nodes
from gradledger_network.embedded.proposals import Proposal
from gradledger_network.embedded.simulation import Simulation
from gradledger_network.validation.definitions import read_definition
from gradledger_network.validation.envelopes import examine
from tests.support.networks import running_network

OWN = "samples-org1"


class Peer:
    """A stopped network's ledger, on which each simulation can be committed at will."""

    def __init__(self, folder):
        self.folder = folder
        self.channel = Channel(folder.path / "embedded", folder.genesis("main"), load_nodes(folder))
        self.client = folder.credentials("org1").identity

    def simulate(self, creator="org1", peer="org1"):
        channel = self.channel
        definition = read_definition(channel.ledger, "analytics")
        parties = self.folder.credentials(creator).identity, channel.endorsers[peer].identity
        return Simulation(
            channel.ledger,
            channel.private,
            channel.config,
            definition,
            *(each.serialized for each in parties),
        )

    def endorse(self, state):
        endorsers = [peer.identity for peer in self.channel.endorsers.values()]
        proposal = Proposal(signed_proposal(self.client, "main", "analytics", ["any"])[1])
        action = proposal_pb2.ChaincodeAction(
            results=state.footprint.encode(), chaincode_id={"name": "analytics", "version": "1"}
        )
        payload = proposal.prepared(proposal.response_payload(action), endorsers)
        view = TransactionView(
            common_pb2.Envelope(payload=payload, signature=self.client.sign(payload)).SerializeToString()
        )
        self.channel.private.stage(view.tx_id, state.footprint.private_values())
        return view

    def commit(self, state):
        view = self.endorse(state)
        self.last_id = view.tx_id
        return blocks.CODE_NAMES[self.channel.commit([view.raw], [examine(view)]).codes[0]]

    def write(self, values, collection=None):
        state = self.simulate()
        for key, value in values.items():
            state.put_private(collection, key, value) if collection else state.put(key, value)
        assert self.commit(state) == "VALID"

    def on_disk(self):
        return b"".join(path.read_bytes() for path in (self.folder.path / "embedded").iterdir())


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    with running_network(tmp_path_factory.mktemp("state") / "network") as folder:
        pass
    peer = Peer(folder)
    yield peer
    peer.channel.close()


@pytest.mark.parametrize("collection", [None, OWN])
def test_any_series_of_writes_reads_back_as_a_dictionary_does(peer, collection):
    rng, model = random.Random(7), {}
    keys = [f"m/{number}{tail}" for number in range(250) for tail in ("", "\0", "é", "\U0001f600")]
    for _ in range(12):
        writes = {key: rng.choice([b"", b"same", rng.randbytes(8)]) for key in rng.sample(keys, 300)}
        peer.write(writes, collection)
        model = {key: value for key, value in (model | writes).items() if value}
        state = peer.simulate()
        for start, end in ("m/", "m0"), sorted(rng.sample(keys, 2)):
            found = state.private_range(collection, start, end) if collection else state.range(start, end)
            assert list(found) == sorted(item for item in model.items() if start <= item[0] < end)
        for key in rng.sample(keys, 20):
            assert (state.get_private(collection, key) if collection else state.get(key)) == model.get(key)


def test_reads_do_not_see_the_transactions_own_writes(peer):
    state = peer.simulate()
    state.put("own", b"1")
    assert state.get("own") is None


def test_history_is_newest_first_and_shows_deletions(peer):
    expected = []
    for number in range(300):
        value = b"" if number % 7 == 3 else b"%d" % number
        peer.write({"hot": value})
        expected.insert(0, Change(peer.last_id, value or None))
    assert list(peer.simulate().history("hot")) == expected
    assert list(peer.simulate().history("never")) == []


@pytest.mark.parametrize("count", [0, 3, 50, 51, 3000])
def test_a_range_is_invalidated_by_a_key_inside_it_and_no_other(peer, count):
    prefix = f"r{count}/"
    peer.write({f"{prefix}{number:04}": b"x" for number in range(count)})
    for intruder, code in (prefix + "~", "VALID"), (prefix + "0001+", "PHANTOM_READ_CONFLICT"):
        state = peer.simulate()
        assert len(list(state.range(prefix, prefix + "~"))) == count
        [seen] = key_sets(state.footprint.encode())[1].ranges
        assert isinstance(seen.seen, MerkleSummary) == (count > 50)
        peer.write({intruder: b"x"})
        assert peer.commit(state) == code


def test_a_range_left_early_depends_only_on_what_was_seen(peer):
    peer.write({f"e/{letter}": b"x" for letter in "bdf"})
    for changed, code in ("e/e", "VALID"), ("e/d", "PHANTOM_READ_CONFLICT"):
        state = peer.simulate()
        assert [key for key, _ in islice(state.range("e/", "e0"), 2)] == ["e/b", "e/d"]
        peer.write({changed: b"y"})
        assert peer.commit(state) == code


@pytest.mark.parametrize("query", [lambda s: s.page("a", "b", 1), lambda s: s.private_range(OWN, "a", "b")])
def test_a_query_that_cannot_be_validated_excludes_writes(peer, query):
    before, after = peer.simulate(), peer.simulate()
    query(before)
    with pytest.raises(StateError, match="writes are not allowed"):
        before.put("key", b"1")
    after.put_private(OWN, "key", b"1")
    with pytest.raises(StateError, match="read-only"):
        query(after)


def test_private_values_need_both_a_member_and_a_members_peer(peer):
    peer.write({"guarded": b"value"}, OWN)
    stranger, elsewhere = peer.simulate(creator="org2"), peer.simulate(peer="org2")
    for attempt in (
        lambda: stranger.get_private(OWN, "guarded"),
        lambda: stranger.private_range(OWN, "", ""),
        lambda: stranger.put_private(OWN, "guarded", b"1"),
        lambda: stranger.purge_private(OWN, "guarded"),
    ):
        with pytest.raises(StateError, match="not a member"):
            attempt()
    with pytest.raises(StateError, match="not available"):
        elsewhere.get_private(OWN, "guarded")
    assert list(elsewhere.private_range(OWN, "", "")) == []
    assert stranger.private_hash(OWN, "guarded") == peer.simulate().private_hash(OWN, "guarded") is not None


def test_a_purge_leaves_no_byte_of_any_version_on_disk(peer):
    rng = random.Random(3)
    keys = [f"p/{rng.randbytes(8).hex()}" for _ in range(600)]
    versions = [{key: rng.randbytes(rng.choice([16, 200, 200, 200, 5000])) for key in keys} for _ in range(2)]
    for values in versions:
        peer.write(values, OWN)
    purged, kept = keys[::5], keys[1::5]
    state = peer.simulate()
    for key in purged:
        state.purge_private(OWN, key)
    assert peer.commit(state) == "VALID"
    peer.write({purged[0]: b"written since the purge"}, OWN)
    (in_flight := peer.simulate()).put_private(OWN, purged[1], b"endorsed since the purge")
    view = peer.endorse(in_flight)
    asyncio.run(peer.channel.tidy())
    peer.channel.commit([view.raw], [examine(view)])

    disk, state = peer.on_disk(), peer.simulate()
    assert not [key for key in purged[2:] if key.encode() in disk]
    assert not [key for key in purged for values in versions if values[key][:16] in disk]
    assert [state.get_private(OWN, key) for key in kept] == [versions[1][key] for key in kept]
    assert state.get_private(OWN, purged[0]) == b"written since the purge"
    assert state.get_private(OWN, purged[1]) == b"endorsed since the purge"
    assert peer.channel.ledger.pending_purges() == []


def test_values_that_never_commit_are_forgotten(peer, monkeypatch):
    invalid, unsent = peer.simulate(), peer.simulate()
    for state, value in (invalid, b"of an invalid write"), (unsent, b"never submitted"):
        state.get_private(OWN, "contested")
        state.put_private(OWN, "contested", value)
    peer.endorse(unsent)
    peer.write({"contested": b"the winner"}, OWN)
    assert peer.commit(invalid) == "MVCC_READ_CONFLICT"

    def held():
        asyncio.run(peer.channel.tidy())
        return {each.value for each in peer.channel.private.range("analytics", OWN, "contested", "contestee")}

    assert held() == {b"the winner", b"never submitted"}
    monkeypatch.setattr(limits, "STAGED_SECONDS", 0)
    assert held() == {b"the winner"}


def test_a_snapshot_does_not_move(peer):
    with peer.channel.ledger.snapshot() as view:
        assert view.get("analytics", "", "late") is None
        peer.write({"late": b"1"})
        assert view.get("analytics", "", "late") is None
