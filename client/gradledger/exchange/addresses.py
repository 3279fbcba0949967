"""The `HOST:PORT` that an organisation publishes."""

from pydantic import ValidationError

from gradledger.errors import InputError
from gradledger_chaincode.learning.records import Endpoint


def parse_address(address: str) -> Endpoint:
    try:
        return Endpoint.at(address)
    except ValidationError:
        raise InputError(
            f"{address!r} is not an address: give a host and a port from 1 to 65535, "
            "such as tensors.example.org:7060"
        ) from None
