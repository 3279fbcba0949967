"""What the analytics commands share."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gradledger.cli.options import progress, show

if TYPE_CHECKING:
    from gradledger.session import Session

Record = Annotated[
    bool, typer.Option("--record", help="Commit salted digests of the input, the method and the result.")
]


def query_session(
    dir: Path | None, who: str | None, channel: str | None, *, needed: bool = False
) -> "AbstractContextManager[Session | None]":
    """A session if the user named a network or the command needs one. Otherwise queries run in process."""
    if not (dir or who or channel or needed):
        return nullcontext()
    from gradledger.session import Session

    return Session(dir, who, channel=channel, anyone=not needed)


def show_result(result: Mapping[str, Any], as_json: bool, text: Callable[[], str]) -> None:
    show(result, as_json, text)
    if finding := result.get("finding"):
        progress(f"Finding {finding['id']} is in block {finding['block']}. Keep {finding['receipt']}")
