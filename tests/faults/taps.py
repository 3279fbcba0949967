"""What a process of a fault run really does, written to its log at that moment.

The ledger shows only what survived. These facts also cover what a kill or a lost store erased.
"""

import hashlib
import json
import os
import random
import sys
import time
from pathlib import Path

from gradledger.agent import jobs
from gradledger.exchange import relay, routes
from gradledger.privacy.accounting import Accountant
from gradledger.rounds import watermark
from gradledger.rounds.backlog import Backlog
from gradledger.rounds.neighbours import Neighbours
from gradledger.sums import masks

# Keeps the rounds light on the CPU, and leaves time for a kill on either side of a push.
PUSH_SECONDS = 0.1


def tell(**facts):
    os.write(1, f"{json.dumps(facts)}\n".encode())


def agent_trainer(scratch):
    python = ["env", f"--chdir={Path(__file__).parents[2]}", sys.executable]
    return [*python, "-m", "tests.faults.agent_trainer", str(scratch)]


def settle_on(host):
    """Run as on a machine of its own: `host` holds its links to the others, and its kernel's memory."""
    detours = dict(json.loads((host / "links.json").read_text()))
    watermark.FOLDER = host / "memory"
    drawn = 0

    @_around(routes, "_dial")
    def _(dial, address, seconds):
        return dial((address[0], detours.get(address[1], address[1])), seconds)

    @_around(Accountant, "charge")
    def _(charge, accountant, steps=1):
        nonlocal drawn
        is_charged = charge(accountant, steps)
        drawn += steps * is_charged
        return is_charged

    @_around(Neighbours, "push")
    def _(push, neighbours, update, packed):
        nonlocal drawn
        manifest, before = update.manifest, random.uniform(0, PUSH_SECONDS)
        time.sleep(before)
        tell(
            pushed=str(manifest.slot),
            digest=update.digest,
            drawn=drawn,
            stated=manifest.spent.steps if manifest.spent else 0,
            compressed=bool(packed.compressed),
        )
        drawn = 0
        push(neighbours, update, packed)
        time.sleep(PUSH_SECONDS - before)

    @_around(Backlog, "committed")
    def _(committed, backlog, head, *rest):
        tell(batch=head.sequence, signer=head.signer)
        committed(backlog, head, *rest)

    @_around(masks, "Cipher")
    def _(cipher, algorithm, mode):
        tell(mask=hashlib.sha256(algorithm.key + mode.nonce).hexdigest())
        return cipher(algorithm, mode)

    @_around(jobs, "launch_for")
    def _(launch_for, *arguments):
        """The agent's own `train` gets these taps too."""
        launch = launch_for(*arguments)
        if "train" not in launch.command:
            return launch
        train = launch.command[launch.command.index("train") :]
        return launch._replace(command=[*agent_trainer(host.parent), *train])

    @_around(relay, "_copy")
    def _(copy, source, sink):
        tell(relaying=True)
        copy(source, sink)


def _around(owner, name):
    """Put a function in the place of `owner`'s, which it gets as its first argument."""
    original = getattr(owner, name)
    return lambda wrapper: setattr(owner, name, lambda *given, **named: wrapper(original, *given, **named))
