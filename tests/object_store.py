"""A real MinIO on loopback. A test module gets the fixture by `from tests.object_store import bucket as bucket`."""

import atexit
import os
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from urllib.request import ProxyHandler, build_opener

import pytest

from lookonce import s3
from tests.servers import free_port, wait_until

MINIO = shutil.which("minio") or shutil.which("minio", path=sysconfig.get_path("scripts"))
USER, SECRET = "tester", "hunter2-of-the-store"


def aws_variables(endpoint):
    """With these, no client reads the user's own settings or looks for AWS or a metadata service."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@cache
def minio_endpoint():
    """Starts the process's one server, which ends with it."""
    folder, port = tempfile.mkdtemp(prefix="minio-"), free_port()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    settings = {"ROOT_USER": USER, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off", "CI_CD": "on"}
    variables = {f"MINIO_{name}": value for name, value in settings.items()} | {"HOME": folder}
    command = [MINIO, "server", f"{folder}/data", "--address", f"127.0.0.1:{port}", "--quiet"]
    endpoint = f"http://127.0.0.1:{port}"

    def is_ready():
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"{endpoint}/minio/health/cluster", timeout=5):
            return True

    with ExitStack() as stack:
        with suppress(OSError):  # MinIO would listen there too, whatever its address
            stack.enter_context(socket.socket(socket.AF_INET6)).bind(("::1", port))
        process = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        atexit.register(lambda: (process.kill(), process.wait()))
        wait_until(is_ready)
    return endpoint


def forget_client():
    """After a change to the AWS variables."""
    s3._client.cache_clear()


@dataclass(frozen=True)
class Bucket:
    name: str
    endpoint: str

    @property
    def url(self):
        return f"s3://{self.name}"

    def put(self, key, content):
        s3.client().put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def get(self, key):
        return s3.client().get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self):
        pages = s3.client().get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [entry["Key"] for page in pages for entry in page.get("Contents", ())]


@pytest.fixture
def bucket(monkeypatch):
    """An empty bucket, with the variables set for this process and those that it starts."""
    if not MINIO:
        pytest.skip("needs minio")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in aws_variables(minio_endpoint()).items():
        monkeypatch.setenv(name, value)
    forget_client()
    fresh = Bucket(f"test-{uuid.uuid4().hex[:12]}", minio_endpoint())
    s3.client().create_bucket(Bucket=fresh.name)
    yield fresh
    forget_client()
