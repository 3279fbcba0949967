"""A transaction's view of the ledger, as requests to the peer that runs it."""

from collections.abc import Callable, Iterator
from typing import Any

from fabric_protos.ledger.queryresult import kv_query_result_pb2 as results
from fabric_protos.peer import chaincode_shim_pb2 as shim

from gradledger_chaincode.contract import Change, StateError

Message = shim.ChaincodeMessage


class PeerState:
    """Implements `State`. `ask` sends one request, and returns the reply or raises `StateError`."""

    def __init__(self, ask: Callable[[int, Any], bytes]) -> None:
        self._ask = ask

    def get(self, key: str) -> bytes | None:
        return self._ask(Message.GET_STATE, shim.GetState(key=key)) or None

    def put(self, key: str, value: bytes) -> None:
        self._ask(Message.PUT_STATE, shim.PutState(key=key, value=value))

    def delete(self, key: str) -> None:
        self._ask(Message.DEL_STATE, shim.DelState(key=key))

    def range(self, start: str, end: str) -> Iterator[tuple[str, bytes]]:
        return self._pairs(shim.GetStateByRange(startKey=start, endKey=end))

    def page(self, start: str, end: str, size: int) -> list[tuple[str, bytes]]:
        if size < 1:  # The peer would read 0 as no limit.
            return []
        limit = shim.QueryMetadata(pageSize=size).SerializeToString()
        return list(self._pairs(shim.GetStateByRange(startKey=start, endKey=end, metadata=limit)))

    def history(self, key: str) -> Iterator[Change]:
        for row in self._rows(Message.GET_HISTORY_FOR_KEY, shim.GetHistoryForKey(key=key)):
            change = results.KeyModification.FromString(row)
            yield Change(change.tx_id, None if change.is_delete else change.value)

    def get_private(self, collection: str, key: str) -> bytes | None:
        return self._ask(Message.GET_STATE, shim.GetState(collection=_named(collection), key=key)) or None

    def private_hash(self, collection: str, key: str) -> bytes | None:
        request = shim.GetState(collection=_named(collection), key=key)
        return self._ask(Message.GET_PRIVATE_DATA_HASH, request) or None

    def put_private(self, collection: str, key: str, value: bytes) -> None:
        self._ask(Message.PUT_STATE, shim.PutState(collection=_named(collection), key=key, value=value))

    def purge_private(self, collection: str, key: str) -> None:
        self._ask(Message.PURGE_PRIVATE_DATA, shim.PurgePrivateState(collection=_named(collection), key=key))

    def private_range(self, collection: str, start: str, end: str) -> Iterator[tuple[str, bytes]]:
        return self._pairs(shim.GetStateByRange(collection=_named(collection), startKey=start, endKey=end))

    def _pairs(self, request: Any) -> Iterator[tuple[str, bytes]]:
        for row in self._rows(Message.GET_STATE_BY_RANGE, request):
            pair = results.KV.FromString(row)
            yield pair.key, pair.value

    def _rows(self, kind: int, request: Any) -> Iterator[bytes]:
        """A query may be left unfinished: the peer closes it when the transaction completes."""
        while True:
            batch = shim.QueryResponse.FromString(self._ask(kind, request))
            yield from (row.resultBytes for row in batch.results)
            if not batch.has_more:
                return
            kind, request = Message.QUERY_STATE_NEXT, shim.QueryStateNext(id=batch.id)


def _named(collection: str) -> str:
    if not collection:  # To the peer, no collection means the public state.
        raise StateError("a private collection needs a name")
    return collection
