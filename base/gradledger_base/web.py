"""An HTTP server for GET requests, whose memory is bounded whoever connects."""

import io
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, cast

MAX_CONNECTIONS = 32
MAX_REQUEST_BYTES = 128 << 10  # http.server alone would take a hundred lines of 64 KiB.
IDLE_SECONDS = 10


class BoundedServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, address: tuple[str, int], handler: "type[BoundedHandler]") -> None:
        super().__init__(address, handler)
        self._places = threading.Semaphore(MAX_CONNECTIONS)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(ConnectionError):  # A client that hangs up is no news.
                super().finish_request(request, client_address)
        finally:
            self._places.release()


class BoundedHandler(BaseHTTPRequestHandler):
    timeout = IDLE_SECONDS
    rbufsize = 0  # `setup` adds the buffer.

    def setup(self) -> None:
        super().setup()
        self.rfile = _RequestReader(cast(io.RawIOBase, self.rfile))

    def log_message(self, format: str, *arguments: Any) -> None:
        """Requests are not logged."""


class _RequestReader(io.BufferedReader):
    _taken = 0

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(size)
        self._taken += len(line)
        if self._taken > MAX_REQUEST_BYTES:
            raise ConnectionAbortedError("the request is too long")
        return line
