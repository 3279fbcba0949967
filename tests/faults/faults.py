"""The faults. Each lasts for a `with` block, and the consortium restarts what it leaves dead."""

import time
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial

import psutil

from tests.faults.disk import filled

# Most faults are brief. The long one outlasts the no-op job's deadline, so that others go on alone.
SECONDS, WEIGHTS = (0.2, 0.6, 1.5, 10), (8, 8, 3, 1)


def _one_of(choices, draw):
    return sorted(choices)[int(draw * len(choices))]


def _client(consortium, prefix, draw):
    """One at work, unless the last of its kind has only just ended."""
    return consortium.clients[_one_of(consortium.working(prefix) or consortium.clients, draw)]


@contextmanager
def _frozen(pid):
    with ExitStack() as stack:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            process.suspend()
            stack.enter_context(suppress(psutil.NoSuchProcess))
            stack.callback(process.resume)
        yield


@contextmanager
def kill_client(prefix, consortium, draw):
    _client(consortium, prefix, draw).process.kill()
    yield


def freeze_client(consortium, draw):
    return _frozen(_client(consortium, ("idle", "private"), draw).process.pid)


@contextmanager
def kill_node(consortium, draw):
    consortium.nodes.stop([_one_of(consortium.nodes.names(), draw)], kill=True)
    yield


def freeze_node(consortium, draw):
    pid = consortium.nodes.pid(_one_of(consortium.nodes.names(), draw))
    return _frozen(pid) if pid else nullcontext()


@contextmanager
def stall_connections(consortium, draw):
    proxy = consortium.proxies[_one_of(consortium.proxies, draw)]
    proxy.requests.clear()
    proxy.replies.clear()
    yield
    proxy.resume()


@contextmanager
def cut_connections(consortium, draw):
    """Requests arrive and their replies are lost, which leaves outcomes unknown."""
    proxy = consortium.proxies[_one_of(consortium.proxies, draw)]
    proxy.replies.clear()
    yield
    proxy.cut()


@contextmanager
def fill_disk(consortium, draw):
    with filled(consortium.disk):
        yield
    # As docs/operations.md tells an admin to: a Fabric peer's LevelDB repeats the error until a restart.
    consortium.nodes.stop([name for name in consortium.nodes.names() if name.startswith("peer")], kill=True)


FAULTS = {
    "kill train": partial(kill_client, "private"),
    "kill a no-op trainer": partial(kill_client, "idle"),
    "kill a submitter": partial(kill_client, ("samples", "counter")),
    "freeze a trainer": freeze_client,
    "kill a node": kill_node,
    "freeze a node": freeze_node,
    "stall connections": stall_connections,
    "cut connections": cut_connections,
    "fill the disk": fill_disk,
}


def inflict(consortium, kinds, count, random):
    """Deal the kinds from shuffled decks, up to three at once. Returns how often each struck."""
    struck, deck = Counter(), []
    while (left := count - struck.total()) > 0:
        deck = deck or random.sample(kinds, len(kinds))
        together = min(left, random.randint(1, 3))
        hand, deck = deck[:together], deck[together:]
        consortium.await_work("private", "idle", "samples", "counter")
        with ExitStack() as stack:
            for kind in hand:
                stack.enter_context(FAULTS[kind](consortium, random.random()))
            time.sleep(random.choices(SECONDS, WEIGHTS)[0])
        struck.update(hand)
        print(struck.total(), *hand, sep=", ", flush=True)
        consortium.await_recovery()
    return struck
