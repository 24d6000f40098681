"""From video files to Redis: `lookonce run` beside OpenCV, OpenVINO and Ray Data, and beside `lookonce detect`."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import av
import cv2
import numpy as np
import torch
from PIL import ImageOps

from benchmarks.chart import COLOURS, draw_chart
from benchmarks.common import DEMO_CLIP, describe_machine, print_table, stand_in
from benchmarks.peers import openvino_loop
from benchmarks.peers.task import THRESHOLD
from benchmarks.runs import Run, run_detect, run_peer, run_pipeline
from lookonce.agreement import compare
from lookonce.config import ModelConfig
from lookonce.detections import Detections
from lookonce.engines.cpu import has_bf16
from lookonce.models.loading import load_model
from lookonce.models.network import Network
from lookonce.models.zoo import OFFICIAL
from tests.clips import write_clip
from tests.commands import PROGRAM
from tests.darknet_files import write_model
from tests.servers import RedisServer

SIZE, FILES = (1280, 720), 4
PEER, SAME_WORK, LESS_WORK = COLOURS
CONFIDENT_SHARE = 0.01  # of a stand-in's predictions have an objectness above a half
LEAST_AGREEMENT = 0.6  # of a peer with us; a different scaler tips some scores over the threshold


class Contender(NamedTuple):
    name: str
    kind: str
    input_size: tuple[int, int]
    precision: str
    videos: list[Path]
    ways: dict[str, Callable[[list[Path]], Run]]  # to set it up, of which the fastest counts


def make_videos(video, folder, frames):
    """Copies of the video's start, cropped to 16:9. A longer set starts with the very same frames."""
    with av.open(str(video)) as container:
        pictures = [np.array(ImageOps.fit(each.to_image(), SIZE)) for each in islice(container.decode(video=0), frames)]
    pictures = list(islice(cycle(pictures), frames))
    videos = [Path(folder, f"{frames}-frames-{number}.mp4") for number in range(FILES)]
    options = {"preset": "veryfast", "x264-params": "qp=26:bframes=0", "g": "60"}
    write_clip(videos[0], frames, draw=pictures.__getitem__, options=options)
    for copy in videos[1:]:
        shutil.copy(videos[0], copy)
    return videos


def place_model(choice, folder, video):
    """Darknet files in the folder. A stand-in's objectness is set so that it finds things in this video."""
    weights = Path(folder, Path(choice).stem + ".weights")
    if choice not in OFFICIAL:
        for suffix in (".weights", ".cfg"):
            shutil.copy(Path(choice).with_suffix(suffix), weights.with_suffix(suffix))
        return weights
    model = stand_in(choice)
    with av.open(str(video)) as container:
        picture = ImageOps.pad(next(container.decode(video=0)).to_image(), model.architecture.input_size, color="grey")
    output = Network(model.architecture, model.weights)(torch.tensor(np.array(picture)).permute(2, 0, 1)[None] / 255)
    objectness = slice(4, None, 5 + model.architecture.head.classes)
    bias = model.weights[f"{len(model.architecture.layers) - 1}.bias"]
    bias[objectness] -= output[:, objectness].quantile(1 - CONFIDENT_SHARE).item()
    return write_model(weights, OFFICIAL[choice].cfg, model.weights)


def prepare_contenders(weights, videos_of, server):
    """Faster ones get longer videos, so that each is timed for about as long."""
    model, videos = load_model(ModelConfig(name=weights, resize="letterbox", trim=False)), videos_of(1)
    whole = model.canvas.place(*SIZE)
    trimmed = load_model(ModelConfig(name=weights, resize="letterbox", trim=True)).canvas.place(*SIZE)[-2:]
    size, best, calibrated = whole[-2:], "bf16" if has_bf16() else "fp32", weights.with_suffix(".safetensors")
    openvino_loop.export(Network(model.architecture, model.weights), size, weights)
    longest, usual = videos_of(4), ["--resize", "letterbox", "--threshold", str(THRESHOLD)]
    quantize = ["quantize", longest[0], "--model", weights, *usual, "--trim", "--output", calibrated, "--frames", "16"]
    subprocess.run([PROGRAM, *quantize], check=True, stdout=subprocess.DEVNULL)

    def peer(name, *variants):
        given = {"weights": weights, "anchors": model.architecture.head.anchors, "placement": whole, "server": server}
        return {variant: partial(run_peer, name, variant, **given) for variant in variants}

    def ours(file, *options):
        return {
            "": partial(run_pipeline, options=["--model", file, "--device", "cpu", *usual, *options], server=server)
        }

    hints, default = peer("openvino_loop", "THROUGHPUT", "LATENCY"), openvino_loop.default_precision()
    int8 = ours(calibrated, "--trim", "--precision", "int8")
    return [
        Contender("OpenCV DNN loop", PEER, size, "fp32", videos, peer("opencv_loop", "")),
        Contender("OpenVINO loop", PEER, size, default, videos, hints),
        Contender("Ray Data with torch", PEER, size, "fp32", videos, peer("ray_data", "")),
        Contender("Ray Data, tuned", PEER, size, best, videos, peer("ray_data", "tuned")),
        Contender("lookonce run", SAME_WORK, size, best, longest, ours(weights, "--no-trim")),
        Contender("lookonce run --trim", LESS_WORK, trimmed, best, longest, ours(weights, "--trim")),
        Contender("lookonce run --trim --precision int8", LESS_WORK, trimmed, "int8", longest, int8),
    ]


def take_turns(contenders, rounds):
    """Each one's runs. The first round also finds its fastest way."""
    runs, chosen = {each.name: [] for each in contenders}, {}
    for _ in range(rounds):
        for name, *_, videos, ways in contenders:
            tried = {way: ways[way](videos) for way in ([chosen[name]] if name in chosen else ways)}
            for way, run in tried.items():
                print(f"{name}{f', {way}' if len(ways) > 1 else ''}: {run.rate:.1f} frames a second", file=sys.stderr)
                check_complete(name, run, videos)
            chosen[name] = max(tried, key=lambda way: tried[way].rate)
            runs[name].append(tried[chosen[name]])
    return runs, chosen


def check_complete(name, run, videos):
    with av.open(str(videos[0])) as container:
        expected = sorted((str(video), index) for video in videos for index in range(container.streams.video[0].frames))
    if sorted((event["source"], event["frame"]) for event in run.frames) != expected:
        sys.exit(f"{name} did not store each frame once")


def agreement(run, other):
    """The share of both runs' detections that has a match in the other, over the frames that both read."""

    def detections(event):
        boxes, scores, class_ids = ([each[key] for each in event["detections"]] for key in ("box", "score", "class_id"))
        return Detections(np.reshape(boxes, (-1, 4)), np.array(scores), np.array(class_ids), [""] * len(scores))

    ours, theirs = ({event["frame"]: detections(event) for event in each.frames} for each in (run, other))
    both = ours.keys() & theirs.keys()
    lost, added, matches, _ = compare([ours[frame] for frame in both], [theirs[frame] for frame in both])
    return 2 * len(matches) / max(1, 2 * len(matches) + lost + added)


def compare_with_peers(weights, videos_of, server, rounds, chart):
    contenders = prepare_contenders(weights, videos_of, server)
    runs, chosen = take_turns(contenders, rounds)
    rates = {name: median(run.rate for run in each) for name, each in runs.items()}
    like, trimmed, int8 = (each for each in contenders if each.kind != PEER)
    reference, rows, wrong = runs[like.name][0], [], []
    for name, kind, size, precision, _, ways in contenders:
        leads = [f"{rates[each.name] / rates[name]:.2f}x" if kind == PEER else "" for each in (like, trimmed, int8)]
        if kind == PEER and precision != like.precision:
            leads[0] = f"({leads[0]}, but in {like.precision})"
        agreed = agreement(reference, runs[name][0])
        wrong += [name] if kind == PEER and agreed < LEAST_AGREEMENT else []
        title = f"`{name}`" if kind != PEER else f"{name}, {chosen[name]} hint" if len(ways) > 1 else name
        figures = f"{rates[name]:.1f}", *leads, f"{median(run.first_event for run in runs[name]):.1f} s"
        rows.append([title, f"{size[0]}x{size[1]} {precision}", *figures, f"{agreed:.0%}"])

    found = sum(len(event["detections"]) for event in reference.frames) / len(reference.frames)
    leads = "Our lead, like for like", "Less work: trimmed", "Less work: trimmed, int8"
    header = [f"{weights.stem}, {found:.1f} detections a frame", "Input", "Frames a second", *leads]
    print_table([*header, "First event", "Detections agree"], rows)
    if wrong:
        sys.exit(f"The detections of {' and '.join(wrong)} differ too much from ours for the rates to be compared")
    if chart:
        title = f"Frames a second from {SIZE[1]}p H.264 to Redis: {weights.stem} on {torch.get_num_threads()} CPU cores"
        names = [each.name if each is int8 else f"{each.name} ({each.precision})" for each in contenders]
        draw_chart(chart, title, zip(names, rates.values(), (each.kind for each in contenders), strict=True))


def compare_with_detect(videos, server, rounds):
    options = ["--device", "cpu"]
    turns = [(run_pipeline(videos, options, server), run_detect(videos, options)) for _ in range(rounds)]
    run, detect = zip(*turns, strict=True)
    rates = [median(each.rate for each in runs) for runs in (run, detect)]
    peak = run_pipeline(videos, options, server, watch_memory=True).peak_bytes
    print_table(
        [f"The bundled model, {len(run[0].frames):,} frames", "Median"],
        [
            ["`lookonce run`, frames a second", f"{rates[0]:.1f}"],
            ["`lookonce detect`, frames a second", f"{rates[1]:.1f}"],
            ["What Ray and Redis cost", f"{1 - rates[0] / rates[1]:.0%}"],
            ["From `run` to the first event", f"{median(each.first_event for each in run):.1f} s"],
            ["From `detect` to the first event", f"{median(each.first_event for each in detect):.1f} s"],
            ["Peak memory of `run`", f"{peak >> 20:,} MB"],
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="yolov2-voc", help="an official network, seeded, or a .weights file")
    parser.add_argument("--video", default=DEMO_CLIP, help="it is cropped to 16:9 and encoded as 720p H.264")
    parser.add_argument("--frames", type=int, default=24 * torch.get_num_threads(), help="for a peer; we get more")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--chart", type=Path, help="a picture to write, such as docs/speed.png")
    arguments = parser.parse_args()
    versions = f"OpenCV {cv2.__version__}, OpenVINO {version('openvino')}, Ray {version('ray')}"
    print(f"{describe_machine()}, {versions}\n", flush=True)

    with tempfile.TemporaryDirectory() as folder:

        @cache
        def videos_of(length):
            return make_videos(arguments.video, folder, length * arguments.frames // FILES)

        weights = place_model(arguments.model, folder, videos_of(1)[0])
        server = RedisServer(folder)
        try:
            compare_with_peers(weights, videos_of, server, arguments.rounds, arguments.chart)
            if arguments.model in OFFICIAL:
                print("The weights are seeded, so the trimmed rows' agreement says nothing of accuracy.\n")
            compare_with_detect(videos_of(10), server, arguments.rounds)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
