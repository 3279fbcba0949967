"""Seeded random transactions over few keys, simulated on stale state, so that many conflict."""

import random
from copy import deepcopy

from gradledger_gateway.rwsets import RangeRead
from gradledger_network.validation.ranges import summarise
from tests.support.forge.transactions import collection, definition, hashed, keys, signed_by

PUBLIC_KEYS = [f"k{n:02}" for n in range(40)] + ["\0composite\0a\0", "é", "\uffff", "\U0001f600"]
PRIVATE_KEYS = [hashed(f"secret{n}") for n in range(6)]
COLLECTIONS = ["shared", "owned", "referring", "brief", "_implicit_org_auditor"]


class Workload:
    def __init__(self, ledger, seed):
        self.ledger, self.random = ledger, random.Random(seed)
        self.first, self.second = f"first{seed}", f"second{seed}"
        self.auditor = ledger.identity("auditor")
        collections = [
            collection("shared"),
            collection("owned", signed_by("org1.peer")),
            collection("referring", "/Channel/Application/org2/Endorsement"),
            collection("brief", block_to_live=2),
        ]
        ledger.define(definition(self.first, collections=collections))
        ledger.define(definition(self.second, signed_by("org2.peer", "org3.peer")))
        self.views = [deepcopy(ledger.state)]
        self.sent = []

    def run(self, blocks, size):
        for _ in range(blocks):
            self.ledger.commit(*(self.transaction() for _ in range(size)))
            self.views = [self.views[-1], deepcopy(self.ledger.state)]

    def transaction(self):
        choice = self.random.random()
        if self.sent and choice < 0.04:
            return self.random.choice(self.sent[-20:])
        state = self.views[0 if self.random.random() < 0.15 else -1]
        # A Fabric peer can wait for ever on a policy write that it refused before reaching its namespace.
        # So those stand alone, and are never repeated.
        if choice < 0.2:
            return self.endorse(self.policy_write(state))
        sets = [self.public(state, self.first)]
        if self.random.random() < 0.6:
            sets.append(self.private(state))
        if self.random.random() < 0.2:
            sets.append(self.public(state, self.second))
        self.sent.append(self.endorse(*sets))
        return self.sent[-1]

    def endorse(self, *sets):
        everyone = [*self.ledger.peers, self.auditor]
        some = self.random.choices(everyone, k=self.random.randint(1, 4))
        return self.ledger.transaction(*sets, endorsers=everyone if self.random.random() < 0.6 else some)

    def some(self, names, most):
        return self.random.sample(names, self.random.randint(0, most))

    def values(self, names):
        return {name: self.random.choices([b"value", b"", None], [8, 1, 1])[0] for name in names}

    def public(self, state, namespace):
        ranges = [self.range(state, namespace)] if self.random.random() < 0.3 else []
        reads = _reads(state, namespace, "", self.some(PUBLIC_KEYS, 1))
        return keys(namespace, reads=reads, ranges=ranges, writes=self.values(self.some(PUBLIC_KEYS, 2)))

    def private(self, state):
        name = self.random.choice(COLLECTIONS)
        reads = _reads(state, self.first, name, self.some(PRIVATE_KEYS, 2))
        if self.random.random() < 0.2:
            return keys(self.first, name, reads=reads, purges=self.some(PRIVATE_KEYS, 2))
        return keys(self.first, name, reads=reads, writes=self.values(self.some(PRIVATE_KEYS, 2)))

    def policy_write(self, state):
        name = self.random.choice(["", "", *COLLECTIONS[:4]])
        key = self.random.choice(PRIVATE_KEYS if name else PUBLIC_KEYS)
        owners = self.some(["org1.peer", "org2.peer", "org3.member", "auditor.client"], 2)
        return keys(
            self.first,
            name,
            reads=_reads(state, self.first, name, [key]),
            writes=self.values(self.some([key], 1)),
            policies={key: signed_by(*owners) if owners else None},
        )

    def range(self, state, namespace):
        start, end = sorted(self.random.sample(PUBLIC_KEYS, 2))
        end = "" if self.random.random() < 0.2 else end
        seen = [(key, entry.version) for key, entry in state.range(namespace, start, end)]
        exhausted = not seen or self.random.random() < 0.7
        if not exhausted:
            seen = seen[: self.random.randint(1, len(seen))]
            end = seen[-1][0]
        return RangeRead(start, end, exhausted, summarise(seen, self.random.choice([2, 3, 50])) or seen)


def _reads(state, namespace, collection, names):
    entries = {name: state.get(namespace, collection, name) for name in names}
    return [(name, entry and entry.version) for name, entry in entries.items()]
