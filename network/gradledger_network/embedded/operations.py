"""`/healthz` and `/metrics`, as on a Fabric node. They run on the event loop, so they show that it turns."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import closing, suppress
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gradledger_network.embedded import limits
from gradledger_network.embedded.channel import Channel


async def answer(
    channels: Mapping[str, Channel],
    fingerprint: str,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    with closing(writer), suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        async with asyncio.timeout(limits.HANDSHAKE_SECONDS):
            match (await reader.readuntil(b"\r\n\r\n")).split(maxsplit=2)[:2]:
                case [b"GET", b"/healthz"]:
                    status, kind, body = _health(channels, fingerprint)
                case [b"GET", b"/metrics"]:
                    status, kind, body = HTTPStatus.OK, CONTENT_TYPE_LATEST, generate_latest()
                case _:
                    status, kind, body = HTTPStatus.NOT_FOUND, "text/plain", b"try /healthz or /metrics\n"
            head = f"HTTP/1.0 {status.value} {status.phrase}\r\nContent-Type: {kind}\r\n"
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            await writer.drain()


def _health(channels: Mapping[str, Channel], fingerprint: str) -> tuple[HTTPStatus, str, bytes]:
    failed = [
        {"component": f"{name} {work}", "reason": reason}
        for name, channel in channels.items()
        for work, reason in channel.problems.items()
    ]
    status = HTTPStatus.SERVICE_UNAVAILABLE if failed else HTTPStatus.OK
    report = {"status": status.phrase, "failed_checks": failed, "fingerprint": fingerprint}
    return status, "application/json", json.dumps(report).encode()
