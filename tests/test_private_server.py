import stat
import sysconfig

import psutil
import pytest

from lookonce.errors import UsageError
from lookonce.streams.connection import connect
from tests.commands import Background
from tests.servers import wait_until


def server_process(server):
    return psutil.Process(server.client.info("server")["process_id"])


def test_it_is_private_shared_stopped_by_its_last_user_and_keeps_its_data(own_folders):
    with connect(None) as first:
        process = server_process(first)
        assert process.net_connections("inet") == []
        assert stat.S_IMODE((own_folders / "state/lookonce/redis/socket").stat().st_mode) == 0o700
        with connect(None) as second:
            assert server_process(second) == process
        first.client.set("key", "kept")
    assert not process.is_running()
    with connect(None) as later:
        assert later.client.get("key") == b"kept"


def test_it_outlives_the_command_that_started_it_while_another_uses_it():
    with Background("tail", "--job", "later") as starter:
        wait_until(lambda: "Waiting" in starter.stderr)
        with connect(None) as server:
            starter.descendants()
            starter.process.kill()
            starter.process.wait()
            assert server_process(server) in starter.descendants()
        wait_until(lambda: not starter.descendants(), 10)


def test_it_comes_back_if_it_is_killed():
    with connect(None) as server:
        server.client.set("key", "kept")
        server_process(server).kill()
        with connect(None) as again:
            assert again.client.get("key") == b"kept"


def test_with_no_server_installed_the_error_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    with pytest.raises(UsageError, match=r"apt install redis-server.*lookonce detect"), connect(None):
        pass
