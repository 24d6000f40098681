"""The wheel holds all that the program needs, and claims no other import name."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.commands import json_lines


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    root, site = Path(__file__).parents[1], tmp_path / "site"
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, root], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"lookonce", "lookonce_workers"}

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert python("-c", "import lookonce; print(lookonce.__file__)").startswith(str(site))
    summary = python("-m", "lookonce_workers", "run", "--demo")
    assert "finished: 80 frames" in summary
    assert "person" in summary
    assert len(json_lines(python("-m", "lookonce_workers", "tail", "--from-start", "--until-end"))) == 82
