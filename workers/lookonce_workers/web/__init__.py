"""The metrics port: /metrics, /healthz and /readyz."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from lookonce.config import MetricsConfig
from lookonce.errors import UsageError
from lookonce.metrics import Tally

_STALLED_SECONDS = 60.0


class Health:
    def __init__(self) -> None:
        self.beat(ready=False)

    def beat(self, ready: bool) -> None:
        self._ready, self._beat_at = ready, time.monotonic()

    @property
    def alive(self) -> bool:
        return time.monotonic() - self._beat_at < _STALLED_SECONDS

    @property
    def ready(self) -> bool:
        return self._ready and self.alive


@contextmanager
def serve(config: MetricsConfig, tally: Tally, health: Health) -> Iterator[str]:
    """Serve from a thread, and give the metrics' URL."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            checks = {"/healthz": health.alive, "/readyz": health.ready, "/metrics": True}
            status = HTTPStatus(404 if path not in checks else 200 if checks[path] else 503)
            body = generate_latest(tally) if path == "/metrics" else f"{status.phrase}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_LATEST if path == "/metrics" else "text/plain")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingTCPServer):  # HTTPServer would also look its own name up in DNS
        address_family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_: object) -> None:
            """A scraper that hangs up is no concern of the job's."""

    try:
        server = Server((config.host, config.port), Handler)
    except OSError as error:
        raise UsageError(
            f"cannot serve metrics on {config.host} port {config.port}: {error.strerror}; "
            "choose another with --metrics-port (0 picks a free one)"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            host = f"[{config.host}]" if ":" in config.host else config.host
            yield f"http://{host}:{server.server_address[1]}/metrics"
        finally:
            server.shutdown()
