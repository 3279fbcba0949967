"""Organisations that accept no connection: dialling back, relays, and their limits."""

import random
import socket
import threading
import time
from contextlib import ExitStack

import psutil
import pytest

from gradledger import org
from gradledger.exchange import relay, routes
from gradledger.exchange.dialler import Dialler
from gradledger.exchange.directory import Directory
from gradledger.exchange.fetcher import Fetcher, NotReachable, Wanted
from gradledger.exchange.routes import NotStandingBy, Routes, redeem, relays_of
from gradledger.exchange.serving import serve
from gradledger.exchange.sockets import receive
from gradledger.exchange.standby import MIN_LINES
from gradledger.exchange.store import INITIAL
from gradledger.exchange.wire import TICKET_BYTES, Ring, StandBy, Status, ask, new_ticket
from gradledger.session import Session
from gradledger_network.layout.spec import default_spec
from tests.support.exchange import (
    NOWHERE,
    TIMEOUT,
    black_hole,
    call,
    echoes,
    ends,
    persistently,
    publish,
    serve_process,
    switchboard,
)
from tests.support.jobs import IdleJob
from tests.support.memory import cap
from tests.support.networks import network_fixture, running_network

folder = network_fixture("embedded", scope="module")
NOISE = random.Random(0).randbytes(1 << 20)


@pytest.fixture(scope="module")
def spec(folder):
    """A ring, which org1 created."""
    return IdleJob(folder, auditors=["auditor"]).spec


@pytest.fixture(scope="module", autouse=True)
def ports(folder, spec):
    """The neighbours org1 and org2 can be reached by nobody."""
    hosts = {"org1": NOWHERE, "org2": NOWHERE, "org3": "127.0.0.1", "org4": "127.0.0.1"}
    return {name: publish(folder, name, host) for name, host in hosts.items()}


@pytest.fixture
def enter():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def serving(folder, enter):
    def serving(*orgs):
        for name in orgs:
            enter(serve(enter(Session(folder.path, name))))

    return serving


@pytest.fixture
def routes_of(folder, spec, enter):
    def routes_of(who, job=spec.name):
        session = enter(Session(folder.path, who))
        return Routes(session, Directory(session), "main", job)

    return routes_of


def answer_to(message, asker, asked="org4"):
    deadline = time.monotonic() + TIMEOUT
    with asker.direct(asked, deadline) as link:
        return ask(link, message, deadline)


def relayed(asker, through="org4", to="org1"):
    return persistently(lambda deadline: asker.relayed(through, to, deadline))


@pytest.mark.parametrize("listeners", [(), ("org2", "org3")], ids=["alone", "beside serve"])
def test_one_that_cannot_be_dialled_dials_back(folder, spec, ports, enter, listeners):
    for name in listeners:
        enter(serve_process(folder, name))
    org3, _ = (enter(switchboard(folder, name, spec)) for name in ("org3", "org2"))
    stream = enter(call(org3, "org2", "org3"))
    assert stream.getsockname()[1] == ports["org3"]
    assert echoes(stream, NOISE)


def test_a_caller_that_starts_late_is_dialled_back_although_a_relay_is_ready(
    folder, spec, ports, enter, serving, routes_of
):
    serving("org4")
    enter(switchboard(folder, "org2", spec))
    relayed(routes_of("org3"), to="org2").close()
    stream = enter(call(enter(switchboard(folder, "org3", spec)), "org2", "org3"))
    assert stream.getsockname()[1] == ports["org3"]


def test_a_relay_joins_two_that_cannot_be_dialled_and_another_replaces_it(
    folder, spec, ports, enter, serving
):
    first = enter(serve_process(folder, "org3"))
    org1, org2 = (enter(switchboard(folder, name, spec)) for name in ("org1", "org2"))
    streams = [enter(call(org1, "org2", "org1")), enter(call(org2, "org1", "org2"))]
    for stream in streams:
        assert stream.getpeername()[1] == ports["org3"]
        assert echoes(stream, NOISE)
    first.kill()
    first.wait()
    assert all(map(ends, streams))
    with pytest.raises(OSError, match=r"org3 cannot relay: .*Connection refused"):
        org1.call("org2", time.monotonic() + TIMEOUT)
    serving("org4")
    stream = enter(call(org1, "org2", "org1"))
    assert stream.getpeername()[1] == ports["org4"]
    assert echoes(stream)


def test_a_relay_with_little_memory_makes_a_sender_wait_for_a_receiver_that_reads_nothing(
    folder, spec, enter
):
    relaying, may_read, spare_mib = enter(serve_process(folder, "org3")), threading.Event(), 64

    def read_late(caller, stream):
        stream.sendall(caller.encode())
        may_read.wait(TIMEOUT)
        while not stream.recv(1 << 16).endswith(b"!"):
            pass
        stream.sendall(b"!")

    enter(switchboard(folder, "org2", spec, read_late))
    stream = enter(call(enter(switchboard(folder, "org1", spec)), "org2", "org1"))
    cap(psutil.Process(relaying.pid), spare_mib << 20)
    stream.settimeout(1)
    piece = bytes(1 << 20)
    with pytest.raises(TimeoutError):
        for _ in range(4 * spare_mib):
            stream.sendall(piece)
    may_read.set()
    stream.settimeout(TIMEOUT)
    stream.sendall(piece + b"!")
    assert stream.recv(1) == b"!"


def test_ports_that_drop_packets_are_not_waited_for(folder, spec, ports, enter, serving, monkeypatch):
    monkeypatch.setattr(routes, "CONNECT_SECONDS", 10 * TIMEOUT)
    serving("org4")
    org1, _ = (enter(switchboard(folder, name, spec)) for name in ("org1", "org2"))
    call(org1, "org2", "org1").close()
    hole = enter(black_hole())
    with pytest.raises(TimeoutError):
        socket.create_connection(("127.0.0.1", hole), 0.1)
    with ExitStack() as undo:
        for name, host in ("org2", NOWHERE), ("org3", "127.0.0.1"):
            publish(folder, name, "127.0.0.1", hole)
            undo.callback(publish, folder, name, host, ports[name])
        with Session(folder.path, "org1") as session:
            stream = enter(
                Dialler(session, Directory(session), spec).connect("org2", time.monotonic() + TIMEOUT)
            )
    assert stream.getpeername()[1] == ports["org4"]


@pytest.mark.parametrize("who", ["org2", "org4", "auditor"])
def test_tensors_are_fetched_from_one_that_only_dials_out(folder, spec, enter, serving, who):
    session, wanted = enter(Session(folder.path, who)), Wanted(INITIAL, spec.initial)
    fetcher = enter(Fetcher(session, Directory(session), spec))
    serving("org1")
    with pytest.raises(NotReachable, match="org1 does not serve"):
        fetcher.obtain(wanted, "the initial weights", first="org1")
    serving("org4")
    assert len(fetcher.fetch(wanted, ["org1"], TIMEOUT)) == fetcher.layout.size


def test_a_relay_serves_only_the_jobs_participants_and_auditors(folder, spec, serving, routes_of):
    small = IdleJob(folder, participants=["org1", "org4"], auditors=[]).name
    foreign = IdleJob(folder, participants=["org1", "org3"]).name
    serving("org1", "org4")
    org3, auditor = routes_of("org3"), routes_of("auditor")
    relayed(org3).close()

    def ring(job, org="org1", ticket=None):
        return Ring(channel="main", job=job, org=org, ticket=ticket)

    for asker, message in [
        (org3, ring(small)),
        (auditor, ring(small)),
        (org3, ring(foreign)),  # The relay has no part in it.
        (org3, ring("no-such-job")),
        (org3, ring(spec.name, "auditor")),
        (org3, ring(spec.name, ticket=new_ticket())),  # It could name one of the relay's own inboxes.
        (org3, StandBy(channel="main", job=small)),
        (auditor, StandBy(channel="main", job=spec.name)),
    ]:
        assert answer_to(message, asker) == Status.REFUSED, message
    assert answer_to(ring(spec.name, "org2"), org3) == Status.NOT_STORED


def test_a_relay_keeps_to_its_limits_and_frees_what_has_ended(serving, routes_of, enter, monkeypatch):
    monkeypatch.setattr(relay, "MAX_RELAYED_PER_CALLER", 2)
    monkeypatch.setattr(relay, "MAX_RELAYED", 3)
    serving("org1", "org4")
    org2, org3 = routes_of("org2"), routes_of("org3")
    links = []
    for asker, share in (org2, 2), (org3, 1):
        links += [enter(relayed(asker)) for _ in range(share)]
        with pytest.raises(ConnectionError, match="full"):
            asker.relayed("org4", "org1", time.monotonic() + TIMEOUT)
    links[0].close()
    relayed(org3).close()


def test_an_unused_ticket_expires(spec, ports, serving, routes_of, monkeypatch):
    serving("org1", "org4")
    org2, deadline = routes_of("org2"), time.monotonic() + TIMEOUT
    monkeypatch.setattr(relay, "MAX_RELAYED", 1)
    monkeypatch.setattr(relay, "TICKET_SECONDS", 0.5)

    def get_ticket(deadline):
        with org2.direct("org4", deadline) as link:
            if ask(link, Ring(channel="main", job=spec.name, org="org1", ticket=None), deadline) != Status.OK:
                raise ConnectionError
            return receive(link, TICKET_BYTES, deadline).hex()

    ticket = persistently(get_ticket)
    relayed(org2).close()  # Only once the ticket has given up the one place.
    with pytest.raises(ConnectionError, match="not its own"):  # It leads only to the relay itself.
        org2._secure(redeem(("127.0.0.1", ports["org4"]), ticket), "org1", deadline)


def test_a_relay_drops_a_caller_that_is_revoked(folder, serving, routes_of):
    admin = org.Admin(folder.path, "org2")
    admin.enrol("laptop")
    serving("org1", "org4")
    with relayed(routes_of("org2/laptop")) as link:
        link.settimeout(TIMEOUT)
        admin.revoke("laptop")
        assert ends(link)


def test_in_a_large_job_few_lines_are_kept_and_the_one_open_port_is_found(tmp_path):
    with running_network(tmp_path / "network", spec=default_spec(8)) as large, ExitStack() as stack:
        spec = IdleJob(large).spec
        *preferred, last = relays_of(spec, "org1")
        publish(large, "org1", NOWHERE)
        sessions = {name: stack.enter_context(Session(large.path, name)) for name in spec.participants}

        def through(relay):
            asker = Routes(sessions["org2"], Directory(sessions["org2"]), "main", spec.name)
            return lambda deadline: asker.relayed(relay, "org1", deadline)

        stack.enter_context(serve(sessions[last]))
        with ExitStack() as near:
            for name in preferred[:MIN_LINES]:
                near.enter_context(serve(sessions[name]))
            stack.enter_context(serve(sessions["org1"]))
            for name in preferred[:MIN_LINES]:
                persistently(through(name)).close()
            time.sleep(2)  # Past the turn of the last.
            with pytest.raises(NotStandingBy):
                through(last)(time.monotonic() + TIMEOUT)
        dialler = Dialler(sessions["org2"], Directory(sessions["org2"]), spec)
        persistently(lambda deadline: dialler.connect("org1", deadline)).close()
