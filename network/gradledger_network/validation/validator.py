"""Give each transaction of a block the code that a Fabric 3.1 peer gives it.

The first failure wins:

1. The envelope and its headers can be read.
2. A member of the channel signed it.
3. Its id is derived from its nonce, and the endorsers answered its proposal.
4. No earlier block used its id.
5. Its response and read/write set can be read, and name the chaincode that was invoked.
6. The endorsements meet the policy of each key written, or the chaincode's if there is none.
7. No earlier transaction of the block that came this far used its id.
8. What it read has not changed.

Steps 1 to 7 see the state before the block.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fabric_protos.common import common_pb2
from fabric_protos.msp import identities_pb2
from google.protobuf.message import DecodeError

from gradledger_gateway import blocks
from gradledger_gateway.blocks import Code, TransactionView
from gradledger_gateway.rwsets import KeySet
from gradledger_network.validation.config import ChannelConfig
from gradledger_network.validation.config_update import next_config
from gradledger_network.validation.conflicts import BlockState
from gradledger_network.validation.definitions import BUILT_IN_VALIDATION
from gradledger_network.validation.envelopes import VALID, Examined, examine
from gradledger_network.validation.errors import InvalidConfig, InvalidIdentity
from gradledger_network.validation.state import StateView, Write

_GIVEN_AFTER_ENDORSEMENT = (VALID, Code.DUPLICATE_TXID, Code.MVCC_READ_CONFLICT, Code.PHANTOM_READ_CONFLICT)


@dataclass
class ValidatedBlock:
    block: common_pb2.Block
    config: ChannelConfig  # for the blocks after this one
    examined: Sequence[Examined] = ()
    codes: bytes = b""
    writes: list[Write] = field(default_factory=list)  # to apply in this order
    config_error: str = ""  # why a config transaction was refused; a Fabric peer stops at such a block
    unchecked: dict[int, str] = field(default_factory=dict)  # by index: what was taken from the stored code

    @property
    def number(self) -> int:
        return int(self.block.header.number)

    @property
    def tx_ids(self) -> list[str]:
        """For each transaction, the id that it uses up; empty if its header cannot be read."""
        return [each.used_id for each in self.examined]

    @cached_property
    def transactions(self) -> list[TransactionView]:
        return blocks.transactions(self.block)


def validate_block(
    block: common_pb2.Block,
    config: ChannelConfig,
    state: StateView,
    examined: Sequence[Examined] | None = None,
) -> ValidatedBlock:
    """Judge a block against the configuration and state before it. It changes neither, and never raises.

    `examined` is `examine` of each transaction, if the caller has done that already.
    The block's own hashes and signatures are `chain`'s to check. Block 0 is valid by definition.
    """
    result = ValidatedBlock(block, config)
    result.examined = [examine(each) for each in result.transactions] if examined is None else examined
    if result.number == 0:
        result.codes = bytes(len(result.examined))
    else:
        _Validation(result, state).run()
    return result


class _Validation:
    def __init__(self, result: ValidatedBlock, state: StateView) -> None:
        self.result = result
        self.config = result.config
        self.state = state
        self.keys = BlockState(state, result.number)
        self.changed_policies: set[tuple[str, str, str]] = set()

    def run(self) -> None:
        codes, endorsed_ids = bytearray(), set()
        for index, transaction in enumerate(self.result.examined):
            code = (
                transaction.header_code
                or self.creator_code(index, transaction)
                or transaction.proposal_code
                or (
                    self.config_code() if transaction.is_config else self.endorsement_code(index, transaction)
                )
            )
            if code == VALID:
                repeated = transaction.tx_id in endorsed_ids
                endorsed_ids.add(transaction.tx_id)
                code = Code.DUPLICATE_TXID if repeated else self.keys.conflict(transaction.key_sets)
            if code == VALID:
                self.keys.write(index, transaction.key_sets)
            codes.append(code)
        self.result.codes, self.result.writes = bytes(codes), self.keys.writes

    def creator_code(self, index: int, transaction: Examined) -> int:
        if transaction.channel_id == self.config.channel_id:
            try:
                self.config.identify(transaction.creator)
            except InvalidIdentity:
                if _msp_id(transaction.creator) in self.config.opaque_msps:
                    return self.take_on_trust(index, "signatures by Idemix identities")
            else:
                if transaction.creator_signed:
                    return VALID
        return int(Code.BAD_CREATOR_SIGNATURE)

    def config_code(self) -> int:
        try:
            if len(self.result.examined) != 1:
                raise InvalidConfig("a configuration shares its block with other transactions")
            self.result.config = next_config(self.config, self.result.transactions[0].payload.data)
        except InvalidConfig as error:
            self.result.config_error = str(error)
            return int(Code.INVALID_CONFIG_TRANSACTION)
        return VALID

    def endorsement_code(self, index: int, transaction: Examined) -> int:
        if self.state.has_transaction(transaction.tx_id):
            return int(Code.DUPLICATE_TXID)
        if transaction.action_code != VALID:
            return transaction.action_code
        written: dict[str, list[KeySet]] = {transaction.chaincode: []}
        for keys in transaction.key_sets:
            if keys.writes or keys.policies:
                written.setdefault(keys.namespace, []).append(keys)
        for namespace, key_sets in written.items():
            if code := self.namespace_code(index, namespace, key_sets, transaction.endorsers):
                return code
            for keys in key_sets:
                self.changed_policies.update((namespace, keys.collection, key) for key in keys.policies)
        return VALID

    def namespace_code(
        self, index: int, namespace: str, key_sets: list[KeySet], endorsers: tuple[bytes, ...]
    ) -> int:
        config, definition = self.config, self.keys.definition(namespace)
        if definition is None:
            if (namespace == "lscc" and config.has_old_lifecycle) or self.state.get("lscc", "", namespace):
                return self.take_on_trust(index, "endorsements under the chaincode lifecycle of Fabric 1")
            return int(Code.INVALID_CHAINCODE)
        if definition.validation_plugin != BUILT_IN_VALIDATION:
            return self.take_on_trust(index, f"endorsements that {namespace}'s own validation plugin judges")

        policies = set() if key_sets else {definition.endorsement_policy(config)}
        for keys in key_sets:
            usual = definition.endorsement_policy(config, keys.collection)
            for key in (*keys.writes, *keys.policies):
                if (namespace, keys.collection, key) in self.changed_policies:
                    return int(Code.ENDORSEMENT_POLICY_FAILURE)
                entry = self.keys.before(namespace, keys.collection, key)
                policies.add(config.key_policy(entry.policy) if entry and entry.policy else usual)
        met = all(config.satisfies(policy, endorsers) for policy in policies)
        return VALID if met else int(Code.ENDORSEMENT_POLICY_FAILURE)

    def take_on_trust(self, index: int, what: str) -> int:
        """Let the stored code decide one step that cannot be recomputed. With none stored, the step fails."""
        self.result.unchecked[index] = what
        stored = blocks.stored_codes(self.result.block)[index : index + 1]
        if not stored or stored[0] == Code.NOT_VALIDATED or stored[0] not in blocks.CODE_NAMES:
            return int(Code.INVALID_OTHER_REASON)
        return VALID if stored[0] in _GIVEN_AFTER_ENDORSEMENT else stored[0]


def _msp_id(serialized_identity: bytes) -> str | None:
    try:
        return str(identities_pb2.SerializedIdentity.FromString(serialized_identity).mspid)
    except DecodeError:
        return None
