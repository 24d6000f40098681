"""The installed `lookonce` program, run as a user would run it."""

import json
import re
import subprocess
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil

from tests.servers import wait_until

PROGRAM = str(Path(sysconfig.get_path("scripts")) / "lookonce")


def lookonce(*arguments, status=0, **options):
    result = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=150, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def refusal(*arguments, status=2):
    """The one line that a user's mistake gets."""
    result = lookonce(*arguments, status=status)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def stored_events(client, job):
    return [json.loads(fields[b"json"]) for _, fields in client.xrange(f"lookonce:{{{job}}}:events")]


def of_source(events, source):
    return [event for event in events if event.get("source") == str(source)]


class Background:
    """A command in a process group of its own, like a shell's job."""

    def __init__(self, *arguments):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = Path(self._folder.name, "out"), Path(self._folder.name, "err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = psutil.Popen([PROGRAM, *map(str, arguments)], stdout=out, stderr=err, start_new_session=True)
        self._seen = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*self.descendants(), self.process):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self._folder.cleanup()

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def descendants(self):
        """The living processes among those that it was ever seen to start."""
        living = []
        with suppress(psutil.NoSuchProcess):
            self._seen.update(self.process.children(recursive=True))
        for process in self._seen:
            with suppress(psutil.NoSuchProcess):
                living += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
        return living

    def actors(self, kind):
        found = []
        for process in self.descendants():
            with suppress(psutil.NoSuchProcess):
                found += [process] if " ".join(process.cmdline()).startswith(f"ray::{kind}") else []
        return found

    @property
    def address(self):
        return wait_until(lambda: re.search(r"(http://\S+)/metrics", self.stderr))[1]

    def get(self, path):
        """The status and body at a path of its metrics port."""
        try:
            with urlopen(self.address + path, timeout=10) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, ""

    def finish(self, status=0):
        self.descendants()
        assert self.process.wait(120) == status, self.stderr
        assert not re.search(r"Traceback|\*\*\* SIG", self.stderr)
        wait_until(lambda: not self.descendants(), 10)
