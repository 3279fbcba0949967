import random
from collections import Counter
from functools import partial

import pytest

from gradledger_gateway.blocks import CODE_NAMES, TransactionView
from gradledger_gateway.rwsets import MerkleSummary, RangeRead
from gradledger_network.validation.validator import validate_block
from tests.support.forge.ledgers import signed_block
from tests.support.forge.transactions import collection, definition, hashed, keys, mutated, signed_by

BEFORE_ENDORSEMENT = ["header", "results", "action", "response"]
AFTER_ENDORSEMENT = ["endorsed", "transaction", "payload", "envelope"]


def spoil(layer, generator, seen, name, message):
    seen[name] = message
    return mutated(message.SerializeToString(), generator) if name == layer else None


@pytest.mark.parametrize(
    "count", [1500, pytest.param(100_000, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
)
def test_a_damaged_envelope_gets_a_code_and_is_valid_only_as_it_was_signed(memory, count):
    """The damage is signed over again, so that it reaches the inner parsers."""
    memory.define(definition("cc", signed_by("org1.peer"), [collection("c")]))
    empty = RangeRead("a", "b", True, [])
    sets = [
        keys(
            "cc",
            reads=[("r", None)],
            ranges=[empty],
            writes={"k": b"1"},
            policies={"k": signed_by("org1.peer")},
        ),
        keys("cc", "c", reads=[(hashed("r"), None)], writes={hashed("k"): b"1"}, purges=[hashed("p")]),
    ]
    summarised = keys("cc", ranges=[empty._replace(seen=MerkleSummary(2, 1, [bytes(32)]))])
    block = signed_block(memory.chain[-1], [b""], b"", [])
    generator, codes = random.Random(0), Counter()
    for _ in range(count):
        layer, seen = generator.choice(BEFORE_ENDORSEMENT + AFTER_ENDORSEMENT), {}
        block.data.data[0] = memory.transaction(
            *(sets if generator.random() < 0.9 else [summarised]),
            endorsers=memory.peers[:1],
            edit=partial(spoil, layer, generator, seen),
        )
        [code] = validate_block(block, memory.config, memory.state).codes
        codes[CODE_NAMES[code]] += 1
        if CODE_NAMES[code] == "VALID" and layer in AFTER_ENDORSEMENT:
            accepted = TransactionView(block.data.data[0])
            assert accepted.response_payload == seen["response"]
            assert accepted.channel_header == seen["header"]
            assert accepted.args == [b"write", b"argument"]
            assert (accepted.creator, memory.peers[0].serialized in accepted.endorsers) == (
                memory.client.serialized,
                True,
            )
            assert layer != "envelope" or accepted.envelope.payload == seen["envelope"].payload
    assert len(codes) >= 11, codes
