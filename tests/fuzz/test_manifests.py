import base64
import json
import math
import random
import re

import pytest
from cryptography.hazmat.primitives import hashes

from gradledger_chaincode.learning.keys import Slot
from gradledger_chaincode.learning.records import PSS, Rejection
from tests.fuzz.inputs import COUNTS, compact, damaged_json, plain_json, require_both_verdicts
from tests.support.forge.ledgers import ORGS
from tests.support.histories import RING, signed_update, update_key


def require_sound(manifest, good, key):
    """The rules of docs/ledger.md, for org1 in a job of three rounds of which one is committed."""
    assert manifest.keys() == good.keys()
    assert all(manifest[field] == good[field] for field in ("format", "job", "spec", "org", "phase"))
    assert type(manifest["round"]) is int and 2 <= manifest["round"] <= 4
    assert key == f"update/fuzzed/{manifest['round']:07d}/0/org1"
    inputs = manifest["parents"] + [rejection["slot"] for rejection in manifest["rejected"]]
    assert len(set(inputs)) == len(inputs)
    assert set(inputs) <= {f"0000001/0/{org}" for org in ("org1", *RING["org1"])}
    assert set() < manifest["tensors"].keys() <= {"model", *(f"gradient:{org}" for org in RING["org1"])}
    assert all(re.fullmatch("blake3:[0-9a-f]{64}", digest) for digest in manifest["tensors"].values())
    spent = manifest["spent"]
    assert all(map(math.isfinite, [*manifest["metrics"].values(), *spent.values()]))
    assert 0 <= spent["epsilon_e6"] <= 3_000_000
    assert spent["steps"] >= 0 and spent["noise_multiplier"] >= 0 and 0 <= spent["sample_rate"] <= 1


@pytest.mark.parametrize("count", COUNTS)
def test_a_damaged_update_is_refused_unless_it_is_signed_and_sound(history, writes_of, count):
    """Most damage is signed over again, so that it reaches the rules behind the signature."""
    spec = history.start("fuzzed")
    history.train(spec, [1], ORGS)
    inputs = {
        "parents": ("0000001/0/org1", "0000001/0/org2"),
        "rejected": (Rejection(slot="0000001/0/org4", reason="size"),),
    }
    update = signed_update(spec, Slot(2, 0, "org1"), spec.initial, **inputs).model_dump()
    good, private = json.loads(update["signed"]), update_key("org1")[0]
    generator, accepted = random.Random(0), 0
    for _ in range(count):
        if generator.random() < 0.25:
            text, record = update["signed"], damaged_json(update, generator)
        else:
            text = damaged_json(good, generator).decode(errors="replace")
            signature = base64.b64encode(private.sign(text.encode(), PSS, hashes.SHA256())).decode()
            record = compact(update | {"signed": text, "signature": signature})
        if (writes := writes_of(b"submit_update", record)) is not None:
            accepted += 1
            [(key, stored)] = writes.items()
            assert plain_json(stored)["signed"] == text
            require_sound(plain_json(text), good, key)
    require_both_verdicts(accepted, count)
