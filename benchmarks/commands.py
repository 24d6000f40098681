"""Whole commands with the bundled model, from start to exit, on inputs so small that starting is most of the work."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from PIL import Image

from benchmarks.common import describe_machine, print_table
from benchmarks.inputs import demo_pictures
from tests.clips import write_clip
from tests.commands import PROGRAM
from tests.servers import RedisServer


def seconds(*command, times=3):
    def once():
        started = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        return time.perf_counter() - started

    return f"{median(once() for _ in range(times)):.2f}"


def main():
    print(describe_machine())
    with tempfile.TemporaryDirectory() as name:
        folder, server, pictures = Path(name), RedisServer(name), demo_pictures((1280, 720))
        Image.fromarray(pictures[0]).save(image := folder / "one.jpg")
        clip = write_clip(folder / "one.mp4", 10, draw=pictures.__getitem__, options={"crf": "26"})
        (many := folder / "many").mkdir()
        for index in range(1000):
            shutil.copy(clip, many / f"{index}.mp4")
        redis, python = ("--redis", server.url), (sys.executable, "-c")
        inputs = {"one image": (image,), "a clip of ten frames": (clip,), "1,000 of those, --fps 1": (many, "--fps", 1)}
        try:
            rows = [
                ["`lookonce --help`", seconds(PROGRAM, "--help")],
                ["`import lookonce`", seconds(*python, "import lookonce")],
                ["`Detector()(image)`", seconds(*python, f"import lookonce; lookonce.Detector()({str(image)!r})")],
            ]
            for title, source in inputs.items():
                for command in (("detect",), ("run", *redis, "--metrics-port", 0)):
                    times = 1 if source[0] is many else 3
                    rows.append([f"`{command[0]}`, {title}", seconds(PROGRAM, *command, *source, times=times)])
            for command in (
                ("job", "status"),
                ("tail", "--from-start", "--until-end"),
                ("export", folder / "a.parquet"),
            ):
                title = " ".join(command[: 1 + (command[0] == "job")])
                rows.append([f"`{title}` of that job", seconds(PROGRAM, *command, *redis, times=1)])
        finally:
            server.kill()
    print_table(["Command", "Seconds"], rows)


if __name__ == "__main__":
    main()
