"""The metrics port: /metrics, /healthz, /readyz and the live view."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from lookonce.config import MetricsConfig
from lookonce.errors import UsageError
from lookonce.metrics import Tally
from lookonce_workers.web.access import refusal
from lookonce_workers.web.board import Board

_STALLED_SECONDS = 60.0
_MAX_REQUEST_BYTES = 1 << 20
_STATIC = {
    "/": ("index.html", "text/html"),
    "/view.css": ("view.css", "text/css"),
    "/view.js": ("view.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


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


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def __init__(self, config: MetricsConfig, tally: Tally, health: Health, board: Board, *arguments: Any) -> None:
        self._token, self._tally, self._health, self._board = config.view_token, tally, health, board
        super().__init__(*arguments)

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        checks = {"/healthz": self._health.alive, "/readyz": self._health.ready}
        if path == "/metrics":
            self._reply(HTTPStatus.OK, generate_latest(self._tally), CONTENT_TYPE_LATEST)
        elif path in checks:
            self._reply(HTTPStatus.OK if checks[path] else HTTPStatus.SERVICE_UNAVAILABLE)
        elif path not in _STATIC:
            self._reply(HTTPStatus.NOT_FOUND)
        elif self._admitted(is_page=path == "/"):
            name, kind = _STATIC[path]
            self._reply(HTTPStatus.OK, (files(__name__) / "static" / name).read_bytes(), f"{kind}; charset=utf-8")

    def do_POST(self) -> None:
        """The view's state. The request names the sources on screen, each with the number of its last picture."""
        if self.path != "/state":
            self._reply(HTTPStatus.NOT_FOUND)
        elif self._admitted(is_page=False):
            try:
                length = min(max(int(self.headers.get("Content-Length", 0)), 0), _MAX_REQUEST_BYTES)
                seen = msgspec.json.decode(self.rfile.read(length) or b"{}", type=dict[str, int])
            except (ValueError, msgspec.DecodeError):
                self._reply(HTTPStatus.BAD_REQUEST)
                return
            state = self._board.state() | {"pictures": self._board.pictures(seen)}
            self._reply(HTTPStatus.OK, msgspec.json.encode(state), "application/json")

    def _admitted(self, is_page: bool) -> bool:
        assert isinstance(self.server.server_address, tuple)
        if refused := refusal(self.headers, str(self.server.server_address[0]), self._token, is_page):
            self._reply(refused[0], f"{refused[1]}\n".encode())
        return not refused

    def _reply(self, status: HTTPStatus, body: bytes = b"", kind: str = "text/plain") -> None:
        body = body or f"{status.phrase}\n".encode()
        self.send_response(status)
        headers = _HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))}
        if status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="lookonce", charset="UTF-8"'
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serve(config: MetricsConfig, tally: Tally, health: Health, board: Board) -> Iterator[str]:
    """Serve from a thread, and give the address."""

    class Server(ThreadingTCPServer):  # HTTPServer would also look its own name up in DNS
        address_family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_: object) -> None:
            """A scraper or viewer that hangs up is no concern of the job's."""

    try:
        server = Server((config.host, config.port), partial(_Handler, config, tally, health, board))
    except OSError as error:
        raise UsageError(
            f"cannot serve metrics on {config.host} port {config.port}: {error.strerror}; "
            "choose another with --metrics-port (0 picks a free one)"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            host = f"[{config.host}]" if ":" in config.host else config.host
            yield f"http://{host}:{server.server_address[1]}"
        finally:
            server.shutdown()
