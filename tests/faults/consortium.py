"""Four organisations at work: two jobs at a time, a laboratory and a counter, all kept running.

org1 and org2 accept no connection, so org3 and org4 dial them back and relay between them. org4 is run by
its agent, and the others by `train` and `serve`. Every connection passes a proxy.
"""

import json
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from gradledger.job.freeing import has_finished
from gradledger.ledger.records import read_status
from gradledger.session import Session
from gradledger_gateway import GatewayError
from gradledger_network import runtimes
from gradledger_network.admin.founding import found_network
from gradledger_network.folder import NetworkFolder
from gradledger_network.host.ports import pick_ports
from gradledger_network.host.processes import Processes
from gradledger_network.layout.spec import default_spec
from tests.faults import jobs
from tests.faults.clients import Client, command, counter, on_host, samples
from tests.faults.logs import Log
from tests.faults.proxy import Proxy
from tests.faults.taps import agent_trainer
from tests.support import idle_trainer
from tests.support.exchange import NOWHERE, publish
from tests.support.jobs import ORGS

LABORATORY, CLERK, UNATTENDED = "org3", "org4", "org4"
REACHABLE = ["org3", "org4"]
# Only one loses its stores. If an update's sender and its receivers all did, it could be missing for good.
FORGETFUL = "org2"
SUBMITTERS, SERVERS = ("samples", "counter"), ("serve", "agent")
# Lets faults land inside a commit.
PEER_LATENCY_SECONDS = 0.02
RECOVERY_SECONDS = 240


class Consortium:
    """The network's folder is on `disk`. A trainer is named `JOB.ORG`, and a job `KIND-NUMBER`."""

    def __init__(self, disk, scratch, runtime):
        self.disk = disk
        self.scratch = scratch
        self.folder = found_network(disk / "network", default_spec())
        self.nodes = Processes(self.folder.path)
        self.clients = {}
        self.jobs = []
        self._logs = {}
        self._runtime = runtime
        self._proxied = scratch / "proxied"

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(runtimes.down, self.folder)
            runtimes.up(self.folder, self._runtime, tied=True)
            self._lay_links(stack)
            self.sessions = {org: stack.enter_context(Session(self.folder.path, org)) for org in ORGS}
            jobs.register_idle_dataset(self.folder, self.scratch)
            stack.callback(lambda: [client.kill() for client in self.clients.values()])
            for work, org in (samples, LABORATORY), (counter, CLERK):
                self._start(work.__name__, work, self._proxied, org, self.scratch / f"{work.__name__}.log")
            self._start_command(f"agent.{UNATTENDED}", "agent", "--config", self._write_agent_config())
            for org in ORGS:
                if org != UNATTENDED:
                    self._start_command(f"serve.{org}", "serve")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def having_told(self, fact, prefix=""):
        """The living processes that have told `fact`, by name."""
        return {
            name: process
            for name, log in self._logs.items()
            if name.startswith(prefix) and fact in log.life and (process := log.writer())
        }

    def await_recovery(self):
        """Return once both submitters have had a new acknowledgement, and every peer endorses."""

        def done():
            return [self._logs[name].life.get("done", 0) for name in SUBMITTERS]

        before = done()
        self.tend_until(lambda: all(0 < now != then for now, then in zip(done(), before, strict=True)))
        self.tend_until(self._endorses)

    def await_progress(self):
        """Return once some trainer has pushed a new update, so that faults fall all through a job."""

        def pushes():
            return {log.life.get("digest") for log in self._logs.values()} - {None}

        def has_pushed():
            self._renew_jobs()
            return pushes() - before

        before = pushes()
        self.tend_until(has_pushed)

    def await_work(self, *facts):
        """Return once each fact is one that a living process has told. A job that ends gets a successor."""

        def at_work():
            self._renew_jobs()
            return all(map(self.having_told, facts))

        self.tend_until(at_work)

    def tend_until(self, condition):
        """Restart whatever has stopped, as a service manager would."""
        deadline = time.monotonic() + RECOVERY_SECONDS
        while True:
            for name in self.nodes.names():
                self.nodes.restart(name, tied=True)
            for name, client in list(self.clients.items()):
                if (status := client.process.exitcode) == 0:
                    del self.clients[name], self._logs[name]
                elif status:
                    client.start()
            if condition():
                return
            assert time.monotonic() < deadline, f"no recovery: see the logs in {self.scratch}"
            time.sleep(0.15)

    def finish(self):
        """Let every client but the servers come to its own end."""
        (self.scratch / "stop").touch()
        self.tend_until(lambda: all(name.startswith(SERVERS) for name in self.clients))
        session = self.sessions[UNATTENDED]
        for name in self.jobs:
            self.tend_until(lambda name=name: has_finished(session, read_status(session, name)))

    def _endorses(self):
        with suppress(GatewayError):
            for session in self.sessions.values():
                session.contract("learning").propose("ping", endorsing_orgs=ORGS).endorse()
            return True
        return False

    def _renew_jobs(self):
        for kind in "private", "idle":
            earlier = [name for name in self.jobs if name.startswith(kind)]
            attended = [
                org for org in (jobs.PRIVATE_ORGS if kind == "private" else ORGS) if org != UNATTENDED
            ]
            if earlier and all(f"{earlier[-1]}.{org}" in self.clients for org in attended):
                continue
            name, turn = f"{kind}-{len(earlier)}", len(earlier)
            self.jobs.append(name)
            self._logs[f"{name}.{UNATTENDED}"] = Log(self.scratch / f"{name}.{UNATTENDED}.log")
            if kind == "private":
                jobs.start_private(self.folder, self.scratch, name, turn)
                for org in attended:
                    rows = self.scratch / f"{org}.csv"
                    self._start_command(f"{name}.{org}", "train", name, "--data", rows, "--test", rows)
            else:
                jobs.start_idle(self.folder, name, turn)
                for org in attended:
                    trainer = idle_trainer.main, self._proxied, org, name
                    self._start(f"{name}.{org}", on_host, self.scratch / org, *trainer)

    def _start_command(self, name, *arguments):
        org = name.rpartition(".")[2]
        acting = "--dir", self._proxied, "--as", org
        self._start(name, on_host, self.scratch / org, command, *arguments, *acting)

    def _start(self, name, *orders):
        self._logs[name] = Log(self.scratch / f"{name}.log")
        self.clients[name] = Client(self._logs[name].path, *orders)

    def _lay_links(self, stack):
        self.peer_links = {
            peer.org: Proxy(peer.port, PEER_LATENCY_SECONDS) for peer in self.folder.peers("main")
        }
        ports = dict(zip(ORGS, pick_ports(len(ORGS)), strict=True))
        self.tensor_links = {
            (caller, called): Proxy(ports[called])
            for caller in ORGS
            for called in REACHABLE
            if caller != called
        }
        for link in *self.peer_links.values(), *self.tensor_links.values():
            stack.callback(link.close)
        for org in ORGS:
            publish(self.folder, org, "127.0.0.1" if org in REACHABLE else NOWHERE, ports[org])
            (self.scratch / org / "memory").mkdir(parents=True)
            detours = [(ports[to], link.port) for (by, to), link in self.tensor_links.items() if by == org]
            (self.scratch / org / "links.json").write_text(json.dumps(detours))
        self._write_proxied_folder()

    def _write_proxied_folder(self):
        """The same keys and stores, with each peer at its proxy's port."""
        self._proxied.mkdir()
        (self._proxied / "private").symlink_to(self.folder.path / "private")
        topology = self.folder.topology
        members = {
            name: replace(
                member, nodes=tuple(replace(peer, port=self.peer_links[name].port) for peer in member.peers)
            )
            for name, member in topology.members.items()
        }
        NetworkFolder(self._proxied).save(replace(topology, members=members))

    def _write_agent_config(self):
        trainer = agent_trainer(self.scratch)
        path = self.scratch / "agent.yaml"
        path.write_text(json.dumps({"datasets": {jobs.IDLE_DATASET: {"command": trainer}}}))
        return path
