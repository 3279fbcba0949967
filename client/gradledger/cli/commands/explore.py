import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from gradledger.cli.options import As, Channel, Dir, Json, connect, progress, show

app = typer.Typer()


@app.command()
def explore(
    export: Annotated[
        Path | None, typer.Argument(help="An export; the running network if not given.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; a free one if 0.")] = 0,
    genesis: Annotated[str | None, typer.Option(metavar="HASH", help="As for audit.")] = None,
    head: Annotated[str | None, typer.Option(metavar="HASH", help="As for audit.")] = None,
    allow_withheld: Annotated[bool, typer.Option("--allow-withheld", help="As for audit.")] = False,
    dir: Dir = None,
    who: As = None,
    channel: Channel = None,
    as_json: Json = False,
) -> None:
    """Audit the ledger and browse it, read-only, on this machine."""
    from gradledger.explorer import explore

    with ExitStack() as stack:
        source = export or stack.enter_context(connect(dir, who, channel, anyone=True))
        explorer = stack.enter_context(
            explore(
                source,
                port=port,
                processes=os.cpu_count() or 1,
                allow_withheld=allow_withheld,
                genesis=genesis,
                head=head,
            )
        )
        with suppress(KeyboardInterrupt):
            show({"url": explorer.url}, as_json, explorer.url)
            sys.stdout.flush()
            progress("Open this address in a browser. Ctrl-C stops the explorer.")
            explorer.serve_forever()
