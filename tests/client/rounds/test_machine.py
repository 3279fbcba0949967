"""The round's rules, under seeded delays, losses, kills and restores."""

from itertools import pairwise

import pytest

from gradledger.rounds import resuming
from gradledger.rounds.attendance import Attendance
from gradledger.rounds.backlog import GATHER_SECONDS
from gradledger.rounds.machine import Machine
from gradledger.rounds.receiver import MAX_MANIFEST_BYTES
from gradledger.rounds.updates import FastSigner, Known
from gradledger_chaincode.learning import format2, keys
from gradledger_chaincode.learning.keys import Slot
from gradledger_chaincode.learning.records import Stop, Update
from gradledger_chaincode.learning.spec import sha256_of
from tests.support.histories import job_spec, manifest_text
from tests.support.simulator import DEADLINE, DIGEST, POLL, World


def crash(world, host):
    """Kill a run at any point, and damage its disk as an operator might."""
    fault = world.random.choice(["kill", "kill", "reboot", "restore", "lose"])
    backup = list(host.journal)
    yield world.delay(0.2)
    host.kill()
    if fault == "reboot":
        host.watermarks.clear()
    elif fault != "kill":
        host.journal = backup if fault == "restore" else []
    yield world.delay(1) if world.random.random() < 0.9 else 2 * DEADLINE
    host.start()


def mischief(world, faults):
    for _ in range(faults):
        yield world.delay(0.7)
        if world.random.random() < 0.2:
            world.ledger_back_at = world.now + world.random.choice([1, 2 * DEADLINE])
        else:
            yield from crash(world, world.random.choice(list(world.hosts.values())))
    world.is_calm = True


def play(seed):
    world = World(seed, loss=0.1 * (seed % 3 == 0), rounds=120, phases=1 + seed % 2)
    world.is_calm = False
    world.spawn(mischief(world, 8))
    world.run(lambda: world.is_calm and all(host.is_done for host in world.hosts.values()))
    return world


def require_promises(world):
    on_ledger = world.ledger.digests()
    for org, host in world.hosts.items():
        assert all(len(faces) == 1 for faces in host.left.values()), "two faces"
        final = Update.from_bytes(world.ledger.get(keys.update("job", world.spec.final_slot(org)))).manifest
        steps = [step for _, faces in sorted(host.left.items()) for step in faces.values()]
        assert all(before < after for before, after in pairwise(steps)), "a draw was forgotten"
        assert final.spent.steps >= max(steps, default=0)
        assert {update.digest for _, used in host.journal for update in used} <= on_ledger


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.slow) for n in range(8, 300))]
)
def test_the_promises_hold_under_faults(seed):
    require_promises(play(seed))


def test_a_run_ends_though_earlier_runs_commit_its_first_batchs_number_and_its_final_update():
    world = World(0, rounds=5)
    late = world.hosts["org4"]
    world.run(lambda: late.run.machine.has_ended and late.run.machine.backlog.is_settled)
    world.run_for(POLL)
    world.ledger_back_at = world.now + DEADLINE
    for _ in range(8):
        late.kill()
        late.start()
        world.run_for(1)
    world.run(lambda: all(host.is_done for host in world.hosts.values()))
    require_promises(world)


def test_without_the_watermark_a_restore_would_break_them(monkeypatch):
    def trusting(spec, journal, committed, head, watermark):
        return resuming.resume(spec, journal, committed, None, watermark)

    monkeypatch.setattr("gradledger.rounds.machine.resume", trusting)
    with pytest.raises(AssertionError, match=r"two faces|forgotten"):
        for seed in range(8):
            require_promises(play(seed))


def test_a_kill_alone_costs_no_round():
    world = World(0, rounds=60)
    for host in world.hosts.values():
        world.run_for(0.4)
        host.kill()
        host.start()
    world.run(lambda: all(host.is_done for host in world.hosts.values()))
    assert all(sorted(host.left) == list(range(60)) for host in world.hosts.values())


def test_rounds_stop_at_the_lead_while_the_ledger_is_down():
    world = World(0, rounds=400)
    world.run_for(4)
    world.ledger_back_at = world.now + 5 * DEADLINE
    world.run_for(4 * DEADLINE)
    reached = {org: max(host.left) + 1 for org, host in world.hosts.items()}
    shortest = min(world.head(org).lead.round for org in world.hosts)
    assert shortest - 20 < min(reached.values()) <= shortest < 400
    pace = 4 / min(len(host.journal) for host in world.hosts.values())
    assert all(world.head(org).lead.round - reached[org] < 4 * GATHER_SECONDS / pace for org in world.hosts)
    world.run(lambda: all(host.is_done for host in world.hosts.values()))
    assert all(sorted(host.left) == list(range(400)) for host in world.hosts.values())


def test_a_dead_senders_updates_are_committed_by_its_neighbours():
    world = World(1, rounds=80)
    dead = world.hosts["org4"]
    world.run(lambda: len(dead.left) == 40)
    dead.kill()
    world.run(lambda: all(host.is_done for host in world.hosts.values() if host is not dead))
    assert any(key.startswith("witness/") for key in world.ledger.values)
    used = {update.digest for host in world.hosts.values() for _, inputs in host.journal for update in inputs}
    assert used <= world.ledger.digests()


@pytest.mark.parametrize("seed", range(12))
def test_one_death_never_costs_the_quorum_whoever_got_its_last_push(seed):
    orgs = ["org1", "org2", "org3", "org4"]
    complete = {org: tuple(other for other in orgs if other != org) for org in orgs}
    world = World(seed, rounds=10, phases=3, **({"graph": complete} if seed % 2 else {}))
    *living, dying = world.hosts.values()
    runs = [host.run for host in living]
    world.run(lambda: len(dying.left) == 10)
    world.run_for(world.delay(0.02))
    dying.kill()
    world.run(lambda: all(host.is_done for host in living))
    assert [host.run for host in living] == runs, "one of them had to be started again"


def test_a_second_face_is_put_on_the_ledger():
    world = World(2, rounds=40)
    liar, victim = world.hosts["org4"], world.hosts["org1"]
    world.run(lambda: len(liar.left) == 10)
    update, _ = liar.journal[-1]
    other = format2.encode(update.manifest.model_copy(update={"metrics": {"loss": 1.0}}))
    world.spawn(victim.run.hear(liar.run.signer.sign(other)))
    world.run(lambda: all(host.is_done for host in world.hosts.values()))
    [evidence] = {
        value for key, value in world.ledger.values.items() if b"loss" in value and "witness" in key
    }
    assert evidence == format2.encode(liar.run.signer.sign(other))
    assert update.digest in world.ledger.digests()


def test_two_faces_for_a_later_round_hide_no_debt_from_the_journal():
    world = World(2, rounds=40)
    machine, signer = Machine(world.spec, "org1", now=0), FastSigner()

    def push(round, org, **changes):
        text = manifest_text(world.spec, Slot(round, 0, org), DIGEST, **changes)
        machine.heard(Known.of_pushed(world.spec, signer.sign(text)), now=0)

    push(30, "org4")
    push(30, "org4", metrics={"loss": 1.0})
    machine.noted(machine.draft([], dataset_version=1, tensors={"model": DIGEST}), now=0)
    push(1, "org2")
    step = machine.next_step(now=0)
    assert [update.position for update in step.inputs] == [0]
    assert machine.debts.earliest(step.position) == 0


def test_a_neighbour_that_jumps_ahead_cannot_use_up_our_deadline():
    attendance = Attendance(job_spec("job", DIGEST, rounds=9, deadline_ms=10_000), "org3", now=0)
    for org in "org1", "org2", "org3":
        attendance.advance(org, 0, now=1)
    attendance.advance("org4", 2, now=10)
    # The quorum cannot spare both org1 and org2, so they get two deadlines.
    assert "org1" not in attendance.overdue(now=29)
    assert "org1" in attendance.overdue(now=31)


def ask_to_stop(world, orgs, after=0):
    for org in orgs:
        yield world.delay(0.3)
        world.ledger.commit(org, "client", "stop", Stop(job="job", after=after).to_bytes())


def last_rounds(world):
    return [max(host.left, default=-1) // world.spec.phases + 1 for host in world.hosts.values()]


def have_ended(world):
    return all(host.is_done for host in world.hosts.values())


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 100))]
)
def test_an_early_stop_keeps_the_promises_whatever_is_killed(seed):
    world = World(seed, loss=0.1 * (seed % 3 == 0), rounds=5000, phases=1 + seed % 2)
    world.is_calm = False
    world.spawn(mischief(world, 4))
    world.spawn(ask_to_stop(world, world.hosts), after=world.delay(1))
    world.run(lambda: world.is_calm and have_ended(world))
    require_promises(world)
    assert max(last_rounds(world)) < 1000


@pytest.mark.parametrize("phases", [1, 2])
def test_a_stop_needs_everyone_and_comes_at_the_latest_round_named(phases):
    world = World(0, rounds=100, phases=phases)
    *most, last = world.hosts
    world.spawn(ask_to_stop(world, most, after=5))
    world.run(lambda: min(last_rounds(world)) > 20)
    world.ledger.commit(last, "admin", "stop", Stop(job="job", after=70).to_bytes())
    world.run(lambda: have_ended(world))
    assert set(last_rounds(world)) == {70}


def test_one_that_returns_after_an_early_stop_takes_up_its_neighbours_last_models():
    world = World(0, rounds=5000)
    world.run_for(1)
    (late := world.hosts["org1"]).kill()
    world.run_for(DEADLINE + 5)
    world.spawn(ask_to_stop(world, world.hosts))
    world.run(lambda: sum(host.is_done for host in world.hosts.values()) == len(world.hosts) - 1)
    late.start()
    world.run(lambda: late.is_done)
    final, used = late.journal[-1]
    assert final.position == 5000 and used
    assert all(update.position == max(world.hosts[update.manifest.org].left) for update in used)


def test_the_largest_manifest_that_may_be_pushed_can_be_witnessed():
    world = World(3, rounds=40)
    liar, victim = world.hosts["org4"], world.hosts["org1"]
    world.run(lambda: len(liar.left) == 10)
    padded = liar.journal[-1][0].text.ljust(MAX_MANIFEST_BYTES, b"\n")
    world.spawn(victim.run.hear(liar.run.signer.sign(padded)))
    world.run(lambda: all(host.is_done for host in world.hosts.values()))
    assert sha256_of(padded) in world.ledger.digests()
