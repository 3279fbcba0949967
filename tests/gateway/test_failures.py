"""The client against a scripted peer, for failures that a real one cannot be made to give on cue."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from fabric_protos.common import common_pb2
from fabric_protos.gateway import gateway_pb2, gateway_pb2_grpc
from fabric_protos.peer import transaction_pb2
from google.protobuf import any_pb2

from gradledger_gateway import Endpoint, Gateway, OutcomeUnknown, Refused, Rejected, Unavailable, stages
from gradledger_gateway.messages import signed_envelope
from gradledger_network.admin.founding import found_network
from gradledger_network.layout.spec import default_spec

Code = grpc.StatusCode


class ScriptedPeer(gateway_pb2_grpc.GatewayServicer):
    """Fails each method's first calls as scripted, with (code, message, *details), and then succeeds."""

    def __init__(self, identity):
        self.identity = identity
        self.script = {"Evaluate": [], "Endorse": [], "Submit": [], "CommitStatus": []}
        self.seen = {method: [] for method in self.script}

    def play(self, method, request, context):
        self.seen[method].append(request)
        if self.script[method]:
            code, message, *details = self.script[method].pop(0)
            context.set_trailing_metadata([("grpc-status-details-bin", b"".join(map(as_field, details)))])
            context.abort(code, message)

    def Evaluate(self, request, context):
        self.play("Evaluate", request, context)
        return gateway_pb2.EvaluateResponse(result={"payload": b"answer"})

    def Endorse(self, request, context):
        self.play("Endorse", request, context)
        data = transaction_pb2.Transaction(actions=[{}]).SerializeToString()
        envelope = signed_envelope(self.identity, common_pb2.ENDORSER_TRANSACTION, "main", data)
        return gateway_pb2.EndorseResponse(prepared_transaction=envelope)

    def Submit(self, request, context):
        self.play("Submit", request, context)
        return gateway_pb2.SubmitResponse()

    def CommitStatus(self, request, context):
        self.play("CommitStatus", request, context)
        return gateway_pb2.CommitStatusResponse(block_number=7)


def as_field(detail):
    org, message = detail
    packed = any_pb2.Any()
    packed.Pack(gateway_pb2.ErrorDetail(address=f"peer0.{org}:7051", msp_id=org, message=message))
    assert packed.ByteSize() < 128
    return bytes([3 << 3 | 2, packed.ByteSize()]) + packed.SerializeToString()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return found_network(tmp_path_factory.mktemp("keys"), default_spec(2))


@pytest.fixture
def peer(folder):
    keys = folder.credentials("org1", "peer0.org1")
    scripted, server = ScriptedPeer(keys.identity), grpc.server(ThreadPoolExecutor(2))
    gateway_pb2_grpc.add_GatewayServicer_to_server(scripted, server)
    pair = keys.tls_key_path.read_bytes(), keys.tls_certificate_path.read_bytes()
    scripted.address = (
        f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', grpc.ssl_server_credentials([pair]))}"
    )
    server.start()
    yield scripted
    server.stop(0).wait()


@pytest.fixture
def contract(folder, peer):
    with Gateway(
        [Endpoint(peer.address, folder.tls_roots())], folder.credentials("org1").identity
    ) as gateway:
        yield gateway.channel("main").contract("learning")


def test_a_lost_reply_is_followed_by_the_same_envelope(peer, contract):
    peer.script["Submit"] = [(Code.UNAVAILABLE, "cut"), (Code.DEADLINE_EXCEEDED, "late")]
    assert contract.submit("f").block == 7
    first, *others = peer.seen["Submit"]
    assert others == [first, first]
    assert len(peer.seen["Endorse"]) == 1


def test_an_envelope_that_the_orderers_dropped_is_sent_again(peer, contract, monkeypatch):
    monkeypatch.setattr(stages, "RESEND_AFTER", 0.05)
    commit = contract.propose("f").endorse().submit()
    peer.script["CommitStatus"] = [(Code.DEADLINE_EXCEEDED, "not in a block")] * 8
    assert commit.wait().block == 7
    first, second, *_ = peer.seen["Submit"]
    assert first == second


def test_the_orderers_refusal_is_final_only_if_no_copy_went_before(peer, contract):
    forbidden = Code.ABORTED, "received unsuccessful response from orderer: status=FORBIDDEN"
    peer.script["Submit"] = [forbidden]
    with pytest.raises(Rejected, match="FORBIDDEN"):
        contract.submit("f")

    peer.script["Submit"] = [(Code.UNAVAILABLE, "cut"), forbidden]
    assert contract.submit("f").block == 7

    peer.script["Submit"] = [(Code.UNAVAILABLE, "cut"), forbidden]
    peer.script["CommitStatus"] = [(Code.PERMISSION_DENIED, "revoked")]
    with pytest.raises(OutcomeUnknown) as unknown:
        contract.submit("f")
    assert unknown.value.transaction == peer.seen["Submit"][-1].prepared_transaction.SerializeToString()


def test_endorsers_that_are_behind_are_asked_again(peer, contract):
    peer.script["Endorse"] = [
        (Code.ABORTED, "too few", ("org2", "chaincode response 500, no such parent")),
        (Code.ABORTED, "too few", ("org2", "ProposalResponsePayloads do not match")),
    ]
    assert contract.submit("f").block == 7
    assert len(peer.seen["Endorse"]) == 3


def test_our_own_peers_refusal_is_final_and_fits_one_safe_line(peer, contract):
    details = ("org2", "connection refused"), ("org1", "chaincode response 500, no\n\x1b[2Jway")
    peer.script["Endorse"] = [(Code.ABORTED, "too few", *details)]
    with pytest.raises(Refused) as refusal:
        contract.submit("f")
    assert str(refusal.value) == "no  [2Jway (refused by the peer of org1 at peer0.org1:7051)"
    assert [detail.org for detail in refusal.value.details] == ["org2", "org1"]
    assert not peer.seen["Submit"]


def test_a_busy_peer_is_waited_for_but_an_absent_one_only_with_patience(peer, contract):
    peer.script["Evaluate"] = [(Code.UNKNOWN, "too many requests for /gateway.Gateway")] * 3
    assert contract.evaluate("f") == b"answer"
    peer.script["Evaluate"] = [(Code.FAILED_PRECONDITION, "no peers available to evaluate")] * 3
    with pytest.raises(Unavailable):
        contract.evaluate("f")
    assert contract.propose("f").evaluate(patience=60) == b"answer"


@pytest.mark.parametrize(
    "cause",
    [
        "chaincode learning not found",
        "chaincode cache at sequence 2 but current sequence is 1, "
        "chaincode definition for 'learning' changed during invoke",
    ],
    ids=["first definition", "upgrade"],
)
def test_a_peer_in_the_midst_of_committing_a_definition_is_waited_for(peer, contract, cause):
    advice = "make sure the chaincode learning has been successfully defined on channel main and try again"
    peer.script["Evaluate"] = [(Code.ABORTED, f"{advice}: {cause}")] * 2
    assert contract.propose("f").evaluate(patience=60) == b"answer"


def test_queries_and_transient_data_are_confined_to_our_organisation(peer, contract):
    contract.evaluate("f")
    contract.submit("f", transient={"rows": b"private"})
    assert peer.seen["Evaluate"][0].target_organizations == ["org1"]
    assert peer.seen["Endorse"][0].endorsing_organizations == ["org1"]


def test_transient_data_is_never_sent_through_another_organisations_peer(folder, peer):
    endpoint = Endpoint(peer.address, folder.tls_roots(), org="org1")
    with Gateway([endpoint], folder.credentials("auditor").identity) as gateway:
        contract = gateway.channel("main").contract("analytics")
        for call in contract.evaluate, contract.submit:
            with pytest.raises(Rejected, match="only to a peer of auditor"):
                call("f", transient={"rows": b"private"})
    assert not any(peer.seen.values())


def test_a_peer_certified_by_someone_else_is_not_spoken_to(folder, peer):
    with (
        Gateway(
            [Endpoint(peer.address, folder.tls_roots("org2"))], folder.credentials("org2").identity
        ) as gateway,
        pytest.raises(Unavailable, match="certificate"),
    ):
        gateway.channel("main").height()
    assert not any(peer.seen.values())


def test_a_network_that_is_down_is_unavailable(folder):
    with folder.connect("org1") as gateway:
        channel = gateway.channel("main")
        for call in channel.height, channel.blocks, lambda: channel.contract("learning").submit("ping"):
            with pytest.raises(
                Unavailable, match=f"{folder.member('org1').peers[0].address}: is the network up"
            ):
                call()
    with pytest.raises(Unavailable, match="closed"):
        channel.height()


def test_reading_blocks_does_not_load_grpc():
    check = "import sys, gradledger_gateway.blocks; from gradledger_gateway import Identity, Rejected; "
    subprocess.run([sys.executable, "-c", check + "assert 'grpc' not in sys.modules"], check=True)


def test_a_denied_identity_is_told_what_to_do(peer, contract):
    peer.script["Evaluate"] = [(Code.FAILED_PRECONDITION, "error validating proposal: access denied")]
    with pytest.raises(Rejected, match="access denied; ask your admin whether this identity has expired"):
        contract.evaluate("f")
