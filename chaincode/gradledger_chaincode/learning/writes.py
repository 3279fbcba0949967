"""What every writing function does: parse a bounded record, and store it with an event."""

from gradledger_chaincode.contract import Context, ContractError
from gradledger_chaincode.learning.reads import R
from gradledger_chaincode.learning.records import MAX_RECORD_BYTES
from gradledger_chaincode.learning.spec import Record


def parse(data: bytes, kind: type[R], limit: int = MAX_RECORD_BYTES) -> R:
    if len(data) > limit:
        raise ContractError(f"a {kind.__name__} may have {limit} bytes, and this one has {len(data)}")
    return kind.from_bytes(data)


def write(context: Context, key: str, record: Record) -> None:
    """The event's name is the kind of record, and its payload is the key."""
    context.state.put(key, record.to_bytes())
    context.emit(key.partition("/")[0], key.encode())


def write_once(context: Context, key: str, record: Record) -> None:
    if context.state.get(key):
        raise ContractError(f"{key} is already written, and cannot be replaced")
    write(context, key, record)
