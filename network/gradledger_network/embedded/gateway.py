"""Fabric's Gateway service, as one organisation's peer serves it."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from fabric_protos.common import common_pb2
from fabric_protos.gateway import gateway_pb2
from grpc import StatusCode

from gradledger_chaincode.contract import ContractError
from gradledger_gateway import blocks
from gradledger_network.embedded import limits, orderer
from gradledger_network.embedded.access import authenticate, authorise, in_collection, waiting
from gradledger_network.embedded.channel import Channel
from gradledger_network.embedded.endorser import FAILED, OK, Invocation, Outcome
from gradledger_network.embedded.errors import CallError, Denied, ProposalError, StatusError
from gradledger_network.embedded.nodes import LocalNode
from gradledger_network.embedded.proposals import Proposal
from gradledger_network.embedded.rpc import Stream
from gradledger_network.validation.envelopes import VALID

_EVENTS = "gateway/ChaincodeEvents"


class Gateway:
    def __init__(self, channels: Mapping[str, Channel], peer: LocalNode) -> None:
        self._channels = channels
        self._peer = peer

    async def evaluate(self, request: Any) -> Any:
        peer, targets = self._peer, request.target_organizations
        try:
            invocation = Invocation(self._channels, peer, Proposal(request.proposed_transaction))
            if targets and peer.org not in targets:
                [peer] = self._peers_of(invocation.channel, targets[:1], StatusCode.FAILED_PRECONDITION)
            outcome = await invocation.run(peer, endorsing=False)
        except (ProposalError, ContractError) as error:
            code = StatusCode.UNKNOWN if isinstance(error, ContractError) else StatusCode.FAILED_PRECONDITION
            detail = _detail(peer, error)
            raise CallError(
                code, f"evaluate call to endorser returned error: {detail.message}", [detail]
            ) from None
        return gateway_pb2.EvaluateResponse(result={"status": OK, "payload": outcome.result})

    async def endorse(self, request: Any) -> Any:
        proposal, named = Proposal(request.proposed_transaction), request.endorsing_organizations
        peers = [self._peer]
        try:
            invocation = Invocation(self._channels, self._peer, proposal)
            if named:
                peers = self._peers_of(invocation.channel, named, StatusCode.UNAVAILABLE)
            outcome = await invocation.run(first := peers[0], endorsing=True)
        except (ProposalError, ContractError) as error:
            raise _unendorsed(peers[0], error) from None
        if not named:
            peers = self._plan(invocation, outcome)
        for peer in peers:
            if peer is not first and not invocation.same_on_every_peer:
                await _confirm(invocation, peer, outcome)
        response = gateway_pb2.EndorseResponse()
        response.prepared_transaction.payload = proposal.prepared(
            outcome.payload, (p.identity for p in peers)
        )
        return response

    async def submit(self, request: Any) -> Any:
        if not request.prepared_transaction.signature:
            raise CallError(StatusCode.INVALID_ARGUMENT, "a signed, prepared transaction is required")
        try:
            await orderer.order(self._channels, self._peer, request.prepared_transaction)
        except StatusError as error:
            code = StatusCode.ABORTED if error.status < FAILED else StatusCode.UNAVAILABLE
            status = common_pb2.Status.Name(error.status)
            message = f"received unsuccessful response from orderer: status={status}, info={error}"
            raise CallError(code, message) from None
        return gateway_pb2.SubmitResponse()

    async def commit_status(self, signed: Any) -> Any:
        request = gateway_pb2.CommitStatusRequest.FromString(signed.request)
        if not (request.identity and request.channel_id and request.transaction_id):
            raise CallError(
                StatusCode.INVALID_ARGUMENT, "an identity, a channel and a transaction ID are required"
            )
        channel = self._admit(signed, request, "gateway/CommitStatus")
        if (placement := channel.ledger.placement(request.transaction_id)) is None:
            with waiting(request.identity):
                async with asyncio.timeout(limits.CALL_SECONDS):
                    while (placement := channel.ledger.placement(request.transaction_id)) is None:
                        await channel.reach(channel.ledger.height + 1)
        return gateway_pb2.CommitStatusResponse(result=placement.code, block_number=placement.block)

    async def chaincode_events(self, stream: Stream) -> None:
        signed = gateway_pb2.SignedChaincodeEventsRequest.FromString(await stream.read() or b"")
        if not signed.request:
            raise CallError(StatusCode.INVALID_ARGUMENT, "a chaincode events request is required")
        request = gateway_pb2.ChaincodeEventsRequest.FromString(signed.request)
        channel = self._admit(signed, request, _EVENTS)
        number, skipped = _event_start(channel, request)
        with waiting(request.identity):
            while True:
                await channel.reach(number + 1)
                authorise(channel.config, channel.config.acl(_EVENTS), request.identity)
                if events := _events(channel.ledger.block(number), request.chaincode_id, skipped):
                    await stream.write(
                        gateway_pb2.ChaincodeEventsResponse(events=events, block_number=number)
                    )
                else:
                    await asyncio.sleep(0)  # A long replay with nothing to send must not hold the loop.
                number, skipped = number + 1, 0

    def _admit(self, signed: Any, request: Any, resource: str) -> Channel:
        channel = self._channels.get(request.channel_id)
        if channel is None or not channel.serves(self._peer):
            raise Denied(f"channel '{request.channel_id[:250]}' not found")
        authorise(channel.config, channel.config.acl(resource), request.identity)
        authenticate(request.identity, signed.signature, signed.request)
        return channel

    def _reachable(self, channel: Channel) -> dict[str, LocalNode]:
        """A peer for each organisation, this one first."""
        own = self._peer
        return {own.org: own} | {org: peer for org, peer in channel.endorsers.items() if org != own.org}

    def _peers_of(self, channel: Channel, orgs: Sequence[str], code: StatusCode) -> list[LocalNode]:
        known = self._reachable(channel)
        if missing := sorted(set(orgs) - set(known)):
            raise CallError(code, f"failed to find any endorsing peers for org(s): {', '.join(missing)}")
        return [peer for org, peer in known.items() if org in orgs]

    def _plan(self, invocation: Invocation, outcome: Outcome) -> list[LocalNode]:
        """Peers that meet the policy of everything written, with none to spare, preferring this one."""
        channel, definition = invocation.channel, invocation.definition
        config = channel.config
        policies = [definition.endorsement_policy(config, each) for each in outcome.written or [""]]
        # Neither a collection's values nor the transient data meant for it may reach a non-member.
        guarded = outcome.read | (outcome.written - {""} if invocation.proposal.transient else set())
        peers = [
            peer
            for peer in self._reachable(channel).values()
            if all(in_collection(config, definition, each, peer.identity.serialized) for each in guarded)
        ]

        def suffice(chosen: Sequence[LocalNode]) -> bool:
            identities = tuple(peer.identity.serialized for peer in chosen)
            return all(config.satisfies(policy, identities) for policy in policies)

        if not suffice(peers):
            message = "no combination of peers can be derived which satisfy the endorsement policy"
            raise CallError(StatusCode.FAILED_PRECONDITION, message)
        for spare in peers[::-1]:
            if suffice(fewer := [peer for peer in peers if peer is not spare]):
                peers = fewer
        return peers


async def _confirm(invocation: Invocation, peer: LocalNode, outcome: Outcome) -> None:
    try:
        if (await invocation.run(peer, endorsing=True)).payload != outcome.payload:
            raise ProposalError("ProposalResponsePayloads do not match")
    except (ProposalError, ContractError) as error:
        raise _unendorsed(peer, error) from None


def _unendorsed(peer: LocalNode, error: Exception) -> CallError:
    return CallError(
        StatusCode.ABORTED,
        "failed to endorse transaction, see attached details for more info",
        [_detail(peer, error)],
    )


def _detail(peer: LocalNode, error: Exception) -> Any:
    message = f"chaincode response {FAILED}, {error}" if isinstance(error, ContractError) else str(error)
    return gateway_pb2.ErrorDetail(
        address=peer.node.address, msp_id=peer.org, message=message[: limits.MESSAGE_CHARACTERS]
    )


def _event_start(channel: Channel, request: Any) -> tuple[int, int]:
    """The first block, and how many of its transactions the client has seen."""
    if placement := channel.ledger.placement(request.after_transaction_id):
        return placement.block, placement.position + 1
    match request.start_position.WhichOneof("Type"):
        case "specified":
            return request.start_position.specified.number, 0
        case None | "next_commit":
            return channel.ledger.height, 0
    raise CallError(StatusCode.INVALID_ARGUMENT, "invalid start position type")


def _events(block: Any, chaincode: str, skipped: int) -> list[Any]:
    judged = list(zip(blocks.transactions(block), blocks.stored_codes(block), strict=True))[skipped:]
    return [
        each.event
        for each, code in judged
        if code == VALID
        and each.type == common_pb2.ENDORSER_TRANSACTION
        and each.event is not None
        and each.event.chaincode_id == chaincode
    ]
