"""Serve the views on loopback. Nothing can be changed through it."""

import re
import secrets
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote

from gradledger.errors import InputError
from gradledger.explorer.index import AuditedLedger
from gradledger.explorer.views import NotFound, Views
from gradledger.export import UnreadableBlock
from gradledger.pages import POLICY
from gradledger_base.web import BoundedHandler, BoundedServer

if TYPE_CHECKING:
    from gradledger.session import Session

# Another site can point its own name at 127.0.0.1, but its requests then carry that name.
# Any port will do, since a tunnel may change it.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Explorer(BoundedServer):
    """Answers at `url` during `serve_forever()`, which `shutdown()` ends from another thread."""

    current: Callable[[], AuditedLedger]

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"cannot listen on port {port}: {error.strerror}; choose another") from None
        self._token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/?token={self._token}"
        # A host's cookies are shared by all its ports.
        self.cookie = f"gradledger-{self.server_address[1]}={self._token}"
        self._one_page = threading.Lock()  # A live ledger must not advance under a page.

    def admits(self, target: str, cookies: str) -> bool:
        """Every user of the machine can reach the port. The token is in the address, then in a cookie."""
        tokens = [value for name, value in parse_qsl(target.partition("?")[2]) if name == "token"]
        tokens += [cookie.partition("=")[2].strip() for cookie in cookies.split(";")]
        return any(secrets.compare_digest(token.encode(), self._token.encode()) for token in tokens)

    def answer(self, target: str) -> tuple[HTTPStatus, str]:
        path, _, query = target.removeprefix("/").partition("?")
        with self._one_page:
            views = Views(self.current(), served=True)
            try:
                return HTTPStatus.OK, views.page([*map(unquote, path.split("/"))], dict(parse_qsl(query)))
            except NotFound:
                return HTTPStatus.NOT_FOUND, views.render("problem", problem="The ledger has no such page")
            except UnreadableBlock as error:
                return HTTPStatus.CONFLICT, views.render("problem", problem=error)


class _Handler(BoundedHandler):
    server: Explorer
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        hosts = self.headers.get_all("Host", [])
        if len(hosts) != 1 or not _OWN_HOST.fullmatch(hosts[0]):
            self.send_error(HTTPStatus.FORBIDDEN, "The explorer answers only as 127.0.0.1 or localhost")
            return
        if not self.server.admits(self.path, self.headers.get("Cookie", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "Open the whole address that `gradledger explore` printed")
            return
        status, page = self.server.answer(self.path)
        body = page.encode(errors="replace")
        self.send_response(status)
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.send_header("Set-Cookie", f"{self.server.cookie}; Path=/; HttpOnly; SameSite=Strict")
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def explore(
    source: "str | Path | Session",
    *,
    port: int = 0,
    processes: int = 1,
    allow_withheld: bool = False,
    **pins: str | None,
) -> Iterator[Explorer]:
    """Audit an export, under the `pins` of `audit`, or a session's channel. Port 0 picks a free one."""
    with ExitStack() as stack:
        explorer = stack.enter_context(Explorer(port))
        if isinstance(source, str | Path):
            ledger = AuditedLedger.of_export(
                source, processes=processes, allow_withheld=allow_withheld, **pins
            )
            explorer.current = lambda: ledger
        else:
            from gradledger.explorer.live import Follower

            if any(pins.values()):
                raise InputError("pins are for an export; a live channel is pinned to its folder's block 0")
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="gradledger-explore-"))
            explorer.current = Follower(source, Path(scratch), processes).current
        yield explorer
