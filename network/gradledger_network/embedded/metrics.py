"""Prometheus metrics. No label holds anything that a client chooses."""

from functools import cache

from prometheus_client import Counter, Gauge, Histogram

HEIGHT = Gauge("ledger_blockchain_height", "Blocks in the channel's chain.", ["channel"])
CALL_SECONDS = Histogram("gradledger_call_seconds", "Time taken by each unary call.", ["method"])
FAILED_CALLS = Counter("gradledger_failed_calls", "Calls that ended in a gRPC error.", ["method", "code"])
OPEN_STREAMS = Gauge("gradledger_open_streams", "Streams that are open now.", ["method"])
_TRANSACTIONS = Counter("gradledger_transactions", "Transactions committed.", ["channel", "validation_code"])


@cache
def transactions(channel: str, code: str) -> Counter:
    return _TRANSACTIONS.labels(channel, code)
