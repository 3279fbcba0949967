"""What `/healthz` says of the process."""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus

from gradledger_base.health import Health
from gradledger_network.embedded.channel import Channel

ANSWER_SECONDS = 10


def health(loop: asyncio.AbstractEventLoop, channels: Mapping[str, Channel], fingerprint: str) -> Health:
    """For another thread. It asks on the event loop, which shows that the loop turns."""
    try:
        failed = asyncio.run_coroutine_threadsafe(_failed_checks(channels), loop).result(ANSWER_SECONDS)
    except TimeoutError:
        failed = [{"component": "event loop", "reason": f"no answer in {ANSWER_SECONDS} s"}]
    status = HTTPStatus.SERVICE_UNAVAILABLE if failed else HTTPStatus.OK
    return not failed, {"status": status.phrase, "failed_checks": failed, "fingerprint": fingerprint}


async def _failed_checks(channels: Mapping[str, Channel]) -> list[dict[str, str]]:
    return [
        {"component": f"{name} {work}", "reason": reason}
        for name, channel in channels.items()
        for work, reason in channel.problems.items()
    ]
