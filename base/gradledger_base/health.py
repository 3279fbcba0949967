"""`/healthz` and Prometheus `/metrics` on loopback by default, as on a Fabric node."""

import json
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, MetricsHandler

from gradledger_base.errors import InputError
from gradledger_base.web import BoundedHandler, BoundedServer

# Whether all is well, and the document that says so.
Health = tuple[bool, Mapping[str, Any]]


def serve_health(
    port: int, check: Callable[[], Health], metrics: CollectorRegistry = REGISTRY, host: str = "127.0.0.1"
) -> BoundedServer:
    """Serve in the background, until the server's `shutdown` or the end of the process."""

    class Handler(BoundedHandler, MetricsHandler):
        registry = metrics

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    super().do_GET()
                case "/healthz":
                    healthy, document = check()
                    self.send_response(HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(json.dumps(document).encode())
                case _:
                    self.send_error(HTTPStatus.NOT_FOUND, "try /healthz or /metrics")

    try:
        server = BoundedServer((host, port), Handler)
    except OSError as error:
        raise InputError(f"cannot serve metrics on port {port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="health", daemon=True).start()
    return server
