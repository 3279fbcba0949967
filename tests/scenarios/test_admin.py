"""Admins' work on a running network."""

import shutil
from pathlib import Path

import pytest

from gradledger import network, org
from gradledger.exchange.directory import Directory
from gradledger.exchange.fetcher import Fetcher, NotServed, Wanted
from gradledger.exchange.serving import serve
from gradledger.exchange.store import INITIAL
from gradledger.exchange.wire import Status
from gradledger.session import Session
from gradledger_base.errors import InputError
from gradledger_gateway import Gateway, InvalidCommit, Rejected
from gradledger_network.host.retrying import NotYet, retry
from gradledger_network.layout.credentials import Credentials
from gradledger_network.layout.spec import load_spec
from tests.support.cli import run, run_json
from tests.support.datasets import dataset, new_name
from tests.support.jobs import IdleJob
from tests.support.networks import BOTH_RUNTIMES, running_network

EXAMPLES = Path(__file__).parents[2] / "examples" / "networks"


@pytest.fixture(scope="module", params=BOTH_RUNTIMES)
def folder(request, tmp_path_factory):
    """For tests that leave the four organisations as they were."""
    with running_network(tmp_path_factory.mktemp("admin") / "network", request.param) as folder:
        yield folder


def write(dir, who, endorsers=None):
    with Session(dir, who, role="admin") as session:
        learning = session.contract("learning")
        return learning.submit("register_dataset", dataset(new_name()), endorsing_orgs=endorsers)


def eventually(attempt):
    """Peers learn of a change one after another."""
    return retry("see the change", attempt, 120)


def require_refused(folder, credentials):
    def refused_by(peer):
        with Gateway([folder.endpoint(peer)], credentials.identity) as gateway:
            try:
                gateway.channel("main").height()
            except Rejected:
                return
        raise NotYet(f"{peer.name} still admits it")

    for peer in folder.peers("main"):
        eventually(lambda peer=peer: refused_by(peer))


def copy_of(credentials, tmp_path):
    return Credentials(credentials.org, shutil.copytree(credentials.path, tmp_path / new_name()))


def vote(folder, proposal, *signers):
    for name in signers:
        org.Admin(folder.path, name).sign(proposal)
    org.Admin(folder.path, signers[0]).submit(proposal)


def test_a_revoked_client_is_refused_by_the_peers_and_the_tensor_exchange(folder):
    as_org2 = "--dir", folder.path, "--as", "org2"
    run("org", "enrol", "laptop", *as_org2)
    spec = IdleJob(folder, participants=["org1", "org2"]).spec
    with Session(folder.path, "org1") as org1, serve(org1), Session(folder.path, "org2") as org2:
        with Session(folder.path, "org2/laptop") as laptop:
            assert laptop.contract("learning").evaluate("ping")
        # The ledger is read as another client, so that the laptop's certificate gets as far as the server.
        org2.credentials = laptop.credentials
        with Fetcher(org2, Directory(org2), spec) as fetcher:

            def refusal():
                try:
                    fetcher.fetch(Wanted(INITIAL, spec.initial), ["org1"], 60, once=True)
                except NotServed as error:
                    return error
                raise NotYet("it is still served")

            with pytest.raises(NotYet):
                refusal()
            assert run_json("org", "revoke", "laptop", *as_org2)["revoked"]
            assert eventually(refusal).status == Status.REFUSED  # On the connection that was open.
            assert refusal().status == Status.REFUSED
    require_refused(folder, laptop.credentials)
    write(folder.path, "org2")


def test_rotated_admins_and_nodes_work_on_and_their_old_keys_do_not(folder, tmp_path):
    for name in "admin", "peer0.org1", "orderer0.org1":
        old = copy_of(folder.credentials("org1", name), tmp_path)
        assert not org.Admin(folder.path, "org1").rotate(name)["pending"]
        assert folder.credentials("org1", name).key_path.read_bytes() != old.key_path.read_bytes()
        require_refused(folder, old)
    block = write(folder.path, "org1", ["org1", "org2", "org3"]).block

    def all_have_it():
        nodes = network.status(dir=folder.path)["nodes"]
        if not all(node["heights"].get("main", 0) > block for node in nodes):
            raise NotYet(nodes)
        return len(nodes)

    assert eventually(all_have_it) == 7


def test_a_rotation_while_the_network_is_down_is_published_when_it_comes_up(folder, tmp_path):
    old = copy_of(folder.credentials("org3", "client"), tmp_path)
    run("network", "down", "--dir", folder.path)
    assert run_json("org", "rotate", "client", "--dir", folder.path, "--as", "org3")["pending"]
    assert run_json("network", "up", "--dir", folder.path)["runtime"] == folder.runtime
    require_refused(folder, old)


def test_update_keys_are_rotated_and_revoked(folder):
    as_org4 = "--dir", folder.path, "--as", "org4"
    first, second = (run_json("org", "key", "rotate", "--bits", 2048, *as_org4)["id"] for _ in range(2))

    def revoked():
        return {key["id"]: key["revoked"] for key in run_json("org", "key", "list", *as_org4)["keys"]}

    assert revoked() == {first: True, second: False}
    run("org", "key", "revoke", second, *as_org4)
    assert revoked() == {first: True, second: True}


def test_an_auditor_is_admitted_from_its_own_host_and_removed(folder, tmp_path):
    home, proposal, invitation = tmp_path / "agency", tmp_path / "add.json", tmp_path / "invitation.json"
    made = run_json("org", "create", "agency", "--auditor", "--dir", home)
    run("org", "add", made["bundle"], "--out", proposal, "--dir", folder.path, "--as", "org1")
    shown = run("org", "show", proposal, "--dir", folder.path, "--as", "org2").stdout
    assert "Add the auditor agency" in shown
    assert made["fingerprint"] in shown
    run("org", "sign", proposal, "--dir", folder.path, "--as", "org2")
    assert "2 of 3" in run("org", "submit", proposal, "--dir", folder.path, "--as", "org2", status=2).stderr
    vote(folder, proposal, "org1", "org4")
    org.Admin(folder.path, "org1").invite("agency", invitation)
    network.join([invitation], dir=home)

    with Session(home) as agency:
        assert agency.channel.height() > 1
        old = copy_of(agency.credentials, tmp_path)
    with pytest.raises(Rejected):
        write(home, "agency")

    [revocation] = org.Admin(home).rotate("client")["files"]
    org.Admin(folder.path, "org3").submit(revocation)
    require_refused(folder, old)

    org.Admin(folder.path, "org1").remove("agency", tmp_path / "remove.json")
    vote(folder, tmp_path / "remove.json", "org2", "org3")
    assert folder.auditors("main") == ["auditor"]
    require_refused(folder, agency.folder.credentials("agency"))


@pytest.mark.parametrize("runtime", BOTH_RUNTIMES)
@pytest.mark.slow_on_fabric
def test_a_fifth_organisation_joins_and_takes_part_in_the_next_job(tmp_path, runtime):
    def add(name, *signers):
        bundle = org.create(name, dir=folder.path)["bundle"]
        org.Admin(folder.path, "org1").add(bundle, tmp_path / f"{name}.json")
        vote(folder, tmp_path / f"{name}.json", *signers)
        with Session(folder.path, name) as newcomer:  # It has a private collection.
            assert b"result" in newcomer.contract("analytics").evaluate("read_samples")

    with running_network(tmp_path / "network", runtime) as folder:
        add("org5", "org2", "org3")
        with IdleJob(folder) as job:
            job.start()
            assert job.release()["finals"] == ["org1", "org2", "org3", "org4", "org5"]

        add("org6", "org2", "org4", "org5")
        with pytest.raises(InvalidCommit, match="ENDORSEMENT_POLICY_FAILURE"):
            write(folder.path, "org1", ["org1", "org2", "org3"])

        org.Admin(folder.path, "org1").remove("org3", tmp_path / "remove.json")
        vote(folder, tmp_path / "remove.json", "org2", "org5", "org6")
        require_refused(folder, folder.credentials("org3", "admin"))
        assert [node.name for node in folder.orderers("main")] == ["orderer0.org1", "orderer0.org2"]
        write(folder.path, "org1", ["org1", "org5", "org6"])
        job.require_audit(tmp_path / "export")


def test_the_embedded_runtime_takes_no_organisation_whose_keys_are_elsewhere(embedded_network, tmp_path):
    bundle = org.create("remote", dir=tmp_path / "remote")["bundle"]
    with pytest.raises(InputError, match="runs every peer itself"):
        org.Admin(embedded_network.path, "org1").add(bundle, tmp_path / "add.json")
    assert not (tmp_path / "add.json").exists()


def test_a_second_channel_is_closed_to_the_others_on_the_embedded_runtime(tmp_path):
    with running_network(tmp_path / "network", spec=load_spec(EXAMPLES / "full.yaml")) as folder:
        with Session(folder.path, "org2", role="admin", channel="pair") as session:
            session.contract("learning").submit("register_dataset", dataset(new_name()))
        member = folder.endpoint(folder.peers("pair")[0])
        for name in "org3", "auditor":
            with Gateway([member], folder.credentials(name, "admin").identity) as gateway:
                assert gateway.channel("main").height()
                with pytest.raises(Rejected):
                    gateway.channel("pair").height()
        report = network.status(dir=folder.path)
        assert report["healthy"]
        assert {node["org"] for node in report["nodes"] if "pair" in node["heights"]} == {"org1", "org2"}
        with pytest.raises(InputError, match="on the embedded runtime"):
            network.up("fabric", dir=folder.path)
