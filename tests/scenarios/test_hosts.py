"""Hosts that share nothing but public files."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from gradledger import network, org
from gradledger.session import Session
from tests.support import namespaces
from tests.support.cli import GRADLEDGER

ORGS = ["org1", "org2", "org3", "org4"]
ADDRESSES = {name: f"192.0.2.{number}" for number, name in enumerate([*ORGS, "auditor"], 1)}
JOB = """
name: across
model: {kind: mlp, hidden: [8]}
data: {target: label, classes: [0, 1], range: [-4, 4]}
rounds: 3
"""


class Host:
    def __init__(self, home, namespace):
        self.home, self.command = home, [*namespace.prefix, *GRADLEDGER]
        home.mkdir()

    def run(self, *arguments, status=0):
        command = [*self.command, *map(str, arguments), "--json"]
        result = subprocess.run(command, cwd=self.home, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stderr if status else json.loads(result.stdout)

    def receive(self, path):
        assert b"PRIVATE" not in path.read_bytes()
        shutil.copy(path, self.home)
        return path.name

    def serve(self, stack):
        command = [*self.command, "serve", "--json"]
        server = stack.enter_context(subprocess.Popen(command, cwd=self.home, stdout=subprocess.PIPE))
        stack.callback(server.terminate)
        assert server.stdout.readline()


def write_rows(path, seed):
    features = np.random.default_rng(seed).standard_normal((200, 2))
    rows = np.column_stack([features, features.sum(axis=1) > 0])
    np.savetxt(path, rows, ["%.3f", "%.3f", "%d"], ",", header="x,y,label", comments="")


@pytest.mark.fabric
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_four_hosts_train_and_an_auditor_on_a_fifth_checks_them(tmp_path):
    if reason := namespaces.unavailable():
        pytest.skip(reason)
    spec = {"organisations": [{"name": name, "host": ADDRESSES[name]} for name in ORGS]}
    with namespaces.hosts(ADDRESSES) as made, ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        hosts = {name: Host(tmp_path / name, namespace) for name, namespace in made.items()}
        organisations, auditor = [hosts[name] for name in ORGS], hosts["auditor"]

        def everywhere(*arguments):
            return list(pool.map(lambda host: host.run(*arguments), organisations))

        bundles = []
        for seed, (name, host) in enumerate(hosts.items()):
            (host.home / "network.yaml").write_text(json.dumps(spec))
            write_rows(host.home / "rows.csv", seed)
            bundles += host.run("network", "init", "network.yaml", "--only", name)["bundles"]
            stack.callback(host.run, "network", "down")
        joined = [
            host.run("network", "join", *(host.receive(tmp_path / path) for path in bundles))
            for host in hosts.values()
        ]
        [genesis] = {report["channels"][0]["genesis"] for report in joined}
        everywhere("network", "up", "--runtime", "fabric")

        (hosts["org1"].home / "job.yaml").write_text(JOB)
        hosts["org1"].run("job", "create", "job.yaml", "--data", "rows.csv")
        everywhere("job", "approve", "across", "--data", "rows.csv")
        trained = everywhere("train", "across", "--data", "rows.csv")
        [model] = {result["release"]["model"] for result in trained}

        hosts["org2"].serve(stack)
        status = auditor.run("network", "status")
        assert status["healthy"]
        assert {node["address"].partition(":")[0] for node in status["nodes"]} == {ADDRESSES[o] for o in ORGS}
        auditor.run("ledger", "export", "export")
        report = auditor.run("audit", "export", "--genesis", genesis)
        [job] = report["jobs"]
        assert report["ok"]
        assert (job["release"]["verdict"], job["release"]["model"]) == ("recomputed", model)
        assert "FORBIDDEN" in auditor.run("org", "key", "rotate", "--bits", 2048, status=2)

    for name, host in hosts.items():
        assert [path.name for path in (host.home / ".gradledger" / "private").iterdir()] == [name]


@pytest.mark.fabric
def test_members_change_by_a_file_that_each_admin_signs_in_their_own_folder(tmp_path):
    founders, spec = ["a", "b", "c"], tmp_path / "network.yaml"
    spec.write_text(json.dumps({"organisations": founders, "auditors": []}))

    def admin(name):
        return org.Admin(tmp_path / name)

    def decide(proposal, *signers, staying):
        for name in signers:
            admin(name).sign(proposal)
        admin("a").submit(proposal)
        for name in staying:
            admin(name).sync()

    def add(name, *signers, staying):
        bundle = org.create(name, dir=tmp_path / name)["bundle"]
        stack.callback(network.down, dir=tmp_path / name)
        admin("a").add(bundle, tmp_path / f"add-{name}.json")
        decide(tmp_path / f"add-{name}.json", *signers, staying=staying)
        network.join([admin("a").invite(name, tmp_path / f"invite-{name}.json")], dir=tmp_path / name)
        assert network.up(dir=tmp_path / name)["runtime"] == "fabric"
        with Session(tmp_path / name) as newcomer:  # It has a private collection.
            assert b"result" in newcomer.contract("analytics").evaluate("read_samples")

    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        bundles = [network.init(spec, dir=tmp_path / name, only=[name])["bundles"][0] for name in founders]
        for name in founders:
            network.join(bundles, dir=tmp_path / name)
            stack.callback(network.down, dir=tmp_path / name)
        list(pool.map(lambda name: network.up(dir=tmp_path / name), founders))

        add("d", "b", staying="bc")
        admin("a").remove("c", tmp_path / "remove.json")
        decide(tmp_path / "remove.json", "b", "d", staying="bd")
        add("e", "d", staying="bd")
        assert {tuple(admin(name).folder.organisations("main")) for name in "abde"} == {("a", "b", "d", "e")}
        assert network.status(dir=tmp_path / "b")["healthy"]
