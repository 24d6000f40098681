"""A real RTSP, RTMP and HLS server on loopback, and ffmpeg processes that feed it."""

import base64
import hashlib
import json
import shutil
import socket
import subprocess
import sysconfig
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.servers import free_port, wait_until

MEDIAMTX = shutil.which("mediamtx") or shutil.which("mediamtx", path=sysconfig.get_path("scripts"))
AVAILABLE = bool(MEDIAMTX and shutil.which("ffmpeg"))
MARKER = "hunter2"
PASSWORD = f"{MARKER}@/#?%41 &+"  # with a colon too, MediaMTX would misread it


@contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def sending(clip, url, *output):
    """The clip's own packets, over and over at their real rate."""
    output = output or ("-f", "rtsp", "-rtsp_transport", "tcp")
    return running("ffmpeg", "-v", "fatal", "-re", "-stream_loop", -1, "-i", clip, "-c", "copy", *output, url)


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True


@contextmanager
def media_server(folder):
    """Gives each protocol's HOST:PORT. Anyone may publish or read RTMP and HLS; `private` paths need the password."""
    certificate, key = Path(folder, "camera.pem"), Path(folder, "camera.key")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=camera -addext subjectAltName=DNS:camera".split()
    subprocess.run(["openssl", *request, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    ports = {name: free_port() for name in ("rtsp", "rtsps", "rtmp", "hls")}
    for name in ("rtp", "srtp"):
        ports[name] = free_port() // 2 * 2
        ports[name.replace("tp", "tcp")] = ports[name] + 1
    hosts = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
    hashed = "sha256:" + base64.b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()
    settings = {
        **{f"{name}Address": host for name, host in hosts.items()},
        **dict.fromkeys(["webrtc", "srt"], False),
        "rtspTransports": ["tcp", "udp"],
        "rtspEncryption": "optional",
        "rtspServerCert": str(certificate),
        "rtspServerKey": str(key),
        "hlsVariant": "mpegts",
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}, {"action": "read", "path": "~^open"}]},
            {"user": "viewer", "pass": hashed, "permissions": [{"action": "read"}]},
        ],
        "paths": {"all_others": {}},
    }
    Path(folder, "mediamtx.yml").write_text(json.dumps(settings))
    with ExitStack() as stack:
        stack.enter_context(running(MEDIAMTX, Path(folder, "mediamtx.yml")))
        wait_until(lambda: listens(ports["hls"]))
        yield hosts
