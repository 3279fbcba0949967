"""Damaged versions of good documents."""

import copy
import json

import pytest

from tests.support.forge.transactions import mutated

COUNTS = [1500, pytest.param(100_000, marks=[pytest.mark.slow, pytest.mark.timeout(3600)])]

NUMBERS = [
    0,
    1,
    2,
    3,
    -1,
    0.5,
    1.0,
    2**31,
    2**52,
    2**53,
    2**64,
    10**400,
    1e308,
    1e-320,
    float("nan"),
    float("inf"),
]
TEXTS = [
    "",
    " ",
    "1",
    "org1",
    "org3",
    "org1\n",
    "../org1",
    "a/b",
    "\0",
    "\ud800",
    "٣",
    "x" * 300,
    "0000001/0/org3",
]
OTHERS = [
    None,
    True,
    False,
    [],
    {},
    [[]],
    [None],
    {"": {}},
    [0, 2**52, 2**52],
    json.loads("[" * 40 + "]" * 40),
]


def edited(document, random):
    """A copy with values replaced, dropped, repeated or taken from elsewhere in it."""
    document = copy.deepcopy(document)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        if not (places := list(_places(document))):
            break
        (parent, key), (other, other_key) = random.choices(places, k=2)
        kind = {int: NUMBERS, float: NUMBERS, str: TEXTS}.get(type(parent[key]), OTHERS)
        value = copy.deepcopy(
            random.choice(random.choice([kind, kind, NUMBERS + TEXTS + OTHERS, [other[other_key]]]))
        )
        match random.randrange(6):
            case 0:
                del parent[key]
            case 1 if isinstance(parent, list):
                parent.append(copy.deepcopy(parent[key]))
            case 1:
                parent[str(random.choice([other_key, *TEXTS]))] = value
            case _:
                parent[key] = value
    return document


def damaged_json(document, random):
    """Edited in its structure, in its bytes, or by giving a field twice."""
    match random.randrange(10):
        case 0 | 1 | 2:
            return mutated(compact(document), random)
        case 3:
            twice = compact({random.choice(list(document)): random.choice(NUMBERS + TEXTS)})
            return twice[:-1] + b"," + compact(document)[1:]
    return compact(edited(document, random))


def compact(document):
    return json.dumps(document, separators=(",", ":")).encode()


def plain_json(data):
    """What any JSON parser would read: no field twice, and no NaN."""

    def once(pairs):
        assert len(dict(pairs)) == len(pairs), data
        return dict(pairs)

    return json.loads(data, object_pairs_hook=once, parse_constant=pytest.fail)


def require_both_verdicts(accepted, count):
    """A fuzzer whose inputs all share one fate has tested little."""
    print(f"{count:,} inputs, {accepted:,} accepted")
    assert count / 200 < accepted < count / 2


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
