"""The three things that the tensor exchange reads from another organisation."""

import json
import random
import re
import socket
import time
from contextlib import suppress

import numpy as np
import pytest
import safetensors
from pydantic import ValidationError

from gradledger.exchange.directory import may_fetch
from gradledger.exchange.fetcher import read_reply
from gradledger.exchange.wire import REPLY, Request, Status
from gradledger.tensors.digests import digest_of
from gradledger.tensors.layout import DTYPES, BadTensors, Layout
from gradledger_chaincode.learning.spec import TensorSpec
from tests.fuzz.inputs import COUNTS, damaged_json, require_both_verdicts
from tests.support.forge.transactions import mutated
from tests.support.histories import job_spec

TENSORS = [
    TensorSpec(name=dtype.lower(), dtype=dtype, shape=(4, 8)) for dtype in ("F32", "F16", "BF16", "I64")
]
LAYOUT = Layout(TENSORS)
# From 1 to 2, one flipped bit can make a value infinite.
PAYLOAD = b"".join(LAYOUT.encode(np.linspace(1, 1.9, LAYOUT.length), {}))


@pytest.mark.parametrize("count", COUNTS)
def test_a_damaged_request_names_nothing_private(count):
    good = {
        "format": 1,
        "channel": "main",
        "job": "fuzzed",
        "label": "0000002/0/org1",
        "name": "gradient:org2",
    }
    spec, generator, accepted = job_spec("fuzzed", digest_of(PAYLOAD)), random.Random(0), 0
    for _ in range(count):
        try:
            request = Request.from_bytes(damaged_json(good, generator))
        except ValidationError:
            continue
        accepted += 1
        assert re.fullmatch(r"\w[\w.-]*", request.job, re.ASCII)
        assert re.fullmatch(r"initial|frozen|release|\d{7}/\d/\w[\w.-]*", request.label, re.ASCII)
        assert request.name == "model" or request.name.startswith("gradient:")
        assert not may_fetch(spec, "outsider", request.label, request.name)
        if may_fetch(spec, "org3", request.label, request.name):
            assert not re.fullmatch("000000[123]/./org1", request.label)  # They are not neighbours.
    require_both_verdicts(accepted, count)


@pytest.mark.parametrize("count", COUNTS)
def test_a_damaged_reply_yields_the_committed_bytes_or_none(count):
    good, digest = REPLY.pack(Status.OK, len(PAYLOAD)) + PAYLOAD, digest_of(PAYLOAD)
    generator, accepted = random.Random(0), 0
    for _ in range(count):
        reply, into = mutated(good, generator), memoryview(bytearray(len(PAYLOAD)))
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.sendall(reply)
        with ours, suppress(BadTensors, ConnectionError):
            read_reply(ours, digest, into, time.monotonic() + 600)
            accepted += 1
            assert reply.startswith(good)
            assert into == PAYLOAD
    print(f"{count:,} inputs, {accepted:,} accepted")
    assert accepted < count / 10


@pytest.mark.parametrize("count", COUNTS)
def test_damaged_tensors_pass_only_if_safetensors_reads_the_specs_finite_values(count):
    generator, accepted = random.Random(0), 0
    header = json.loads(LAYOUT.header[8:])
    for _ in range(count):
        if generator.random() < 0.2:
            text = damaged_json(header, generator)
            payload = len(text).to_bytes(8, "little") + text + PAYLOAD[len(LAYOUT.header) :]
        else:
            payload = mutated(PAYLOAD, generator)
        try:
            LAYOUT.check(payload)
        except BadTensors:
            continue
        accepted += 1
        read = dict(safetensors.deserialize(payload))
        assert len(read) == len(TENSORS)
        for tensor in TENSORS:
            found = read[tensor.name]
            assert (found["dtype"], tuple(found["shape"])) == (tensor.dtype, tensor.shape)
            assert np.isfinite(np.frombuffer(found["data"], DTYPES[tensor.dtype]).astype(float)).all()
    require_both_verdicts(accepted, count)
