"""Real servers on loopback, for the tests to use and to break."""

import io
import re
import signal
import socket
import subprocess
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler
from socketserver import BaseRequestHandler, ThreadingTCPServer

from PIL import Image

from lookonce.streams.private_server import find_server
from tests.clips import scene


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class RedisServer:
    """It saves only when told to, so killing it and starting it again is a rollback."""

    def __init__(self, folder):
        import redis

        self._folder, self._port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self._port}"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self.start()

    def start(self):
        import redis

        command = [find_server(), "--bind", "127.0.0.1", "--port", str(self._port), "--save", ""]
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)

        def answers():
            with suppress(redis.ConnectionError):
                return self.client.ping()

        wait_until(answers)

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def serving(handler, port=0, tls=None):
    class Server(ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_):
            pass

    with Server(("127.0.0.1", port), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def file_handler(folder, requests=None, cut_after=None):
    """Serves a folder, noting each path asked for. It can hang up part of the way through each file."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            if requests is not None:
                requests.append(self.path)

        def log_message(self, *_):
            pass

        def copyfile(self, source, target):
            target.write(source.read(cut_after))

    return partial(Handler, directory=folder)


@dataclass
class Site:
    """One file, served under any name, by a server whose manners a test may change."""

    content: bytes
    has_ranges: bool = True
    states_size: bool = True
    headers: dict = field(default_factory=dict)
    cut_after: int | None = None  # bytes of each response
    lost_from: int | None = None  # no byte from here on ever arrives
    statuses: list = field(default_factory=list)  # of the next few answers
    authorizes: Callable = lambda header: True
    authorizations: list = field(default_factory=list)
    requests: list = field(default_factory=list)  # the first byte that each asked for

    def __call__(self, *connection):
        site = self

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *_):
                pass

            def do_GET(self):
                span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")) if site.has_ranges else None
                content, size = site.content, len(site.content)
                start, stop = (int(span[1]), int(span[2] or size - 1) + 1) if span else (0, size)
                site.requests.append(start)
                status = site.statuses.pop(0) if site.statuses else 206 if span else 200
                site.authorizations.append(self.headers.get("Authorization", ""))
                if not site.authorizes(self.headers.get("Authorization", "")):
                    status = 401
                self.send_response(416 if span and start >= size else status)
                headers = {"ETag": f'"{zlib.crc32(content)}"'} | site.headers
                headers |= {"Content-Length": stop - start} if site.states_size else {}
                headers |= {"Content-Range": f"bytes {start}-{stop - 1}/{size}"} if span else {}
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content[: site.lost_from][start:stop][: site.cut_after])

        return Handler(*connection)


def camera_handler(rate, frames=10**6):
    """An HTTP MJPEG camera that hangs up after so many frames."""
    parts = []
    for index in range(20):
        Image.fromarray(scene(index)).save(jpeg := io.BytesIO(), "JPEG", quality=90)
        header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
        parts.append(header.encode() + jpeg.getvalue() + b"\r\n")

    class Handler(BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=frame\r\n\r\n")
            for index in range(frames):
                self.request.sendall(parts[index % 20])
                time.sleep(1 / rate)

    return Handler
