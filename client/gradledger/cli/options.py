"""Options and output that commands share."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Dir = Annotated[
    Path | None,
    typer.Option("--dir", envvar="GRADLEDGER_DIR", help="The network's folder; .gradledger if not given."),
]
As = Annotated[
    str | None, typer.Option("--as", envvar="GRADLEDGER_AS", metavar="ORG[/IDENTITY]", help="Who is acting.")
]
Channel = Annotated[
    str | None,
    typer.Option("--channel", envvar="GRADLEDGER_CHANNEL", help="The organisation's first if not given."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def show(document: Any, as_json: bool, text: str | Callable[[], str]) -> None:
    """Print a command's result: the document for programs, or the text for people."""
    if as_json:
        print(json.dumps(document, allow_nan=False))
    else:
        print(printable(text if isinstance(text, str) else text()))


def progress(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Escape control characters, so that others' text cannot drive the terminal."""
    return text.translate(_ESCAPES)


_ESCAPES = {code: f"\\x{code:02x}" for code in [*range(9), *range(11, 32), *range(127, 160)]}
