"""The inputs and the timing that the benchmarks share."""

import sys
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

import lookonce
from lookonce.engines.cpu import has_bf16
from lookonce.models.zoo import OFFICIAL
from tests.darknet_files import seeded_model, write_model

DEMO_CLIP = Path(lookonce.__file__).parent / "demo" / "pedestrians.mp4"
WARM_UP_SHARE = 0.15
BURST_GAP_SECONDS = 0.003


def describe_machine():
    name = torch.cpu.get_capabilities()["cpu_name"]
    return f"{name}, {torch.get_num_threads()} cores, {'with' if has_bf16() else 'no'} bf16; torch {torch.__version__}"


def model_file(choice, folder):
    """A model as given, or the stand-in for an official one."""
    if choice not in OFFICIAL:
        return Path(choice)
    return write_model(Path(folder, f"{choice}.weights"), OFFICIAL[choice].cfg, stand_in(choice).weights)


def stand_in(name):
    """An official network with seeded weights that find a few things in a frame."""
    model = seeded_model(OFFICIAL[name].cfg, objectness_bias=-2.5)
    model.weights[next(reversed(model.weights))] *= 4  # sharper scores, as a trained head has
    return model


def dense_decode(output, anchors):
    """Every box's centre and size in cells, score and class, as most YOLO code computes them."""
    images, _, height, width = output.shape
    grid = output.permute(0, 2, 3, 1).reshape(images, height, width, len(anchors), -1)
    columns, rows = (torch.arange(side, device=output.device) for side in (width, height))
    cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)[:, :, None]
    centres, sizes = grid[..., :2].sigmoid() + cells, grid[..., 2:4].exp() * anchors
    scores, classes = (grid[..., 5:].softmax(-1) * grid[..., 4:5].sigmoid()).flatten(1, 3).max(-1)
    return centres.flatten(1, 3), sizes.flatten(1, 3), scores, classes


def clip_of_length(video, frames, path):
    """The video's packets, cut or repeated to so many frames."""
    import av  # here, since the GPU engine's benchmark needs only torch

    with av.open(str(video)) as source, av.open(str(path), "w", format="h264") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux(video=0) if packet.size]
        for index, (data, is_keyframe) in enumerate(islice(cycle(packets), frames)):
            packet = av.Packet(data)
            packet.stream, packet.is_keyframe, packet.pts, packet.dts = stream, is_keyframe, index, index
            target.mux(packet)
    return path


def best_seconds(calls, rounds=5, least_seconds=0.3, clock=time.perf_counter):
    """Each call's best time. They take turns, so that a noisy spell hits them all."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            call()
            started, count = clock(), 0
            while (elapsed := clock() - started) < least_seconds:
                call()
                count += 1
            best[name] = min(best[name], elapsed / count)
    return best


def steady_rate(times):
    """Frames a second after the warm-up, from each frame's time.

    Frames are stored in bursts, perhaps by several workers, so this is the slope of a line through the bursts' ends.
    """
    ends = np.flatnonzero(np.diff(times, append=np.inf) > BURST_GAP_SECONDS)
    ends = ends[ends >= int(len(times) * WARM_UP_SHARE)]
    if len(ends) < 2:
        sys.exit("Too few frames to time: they were all stored at once")
    return 1 / np.polyfit(ends, np.take(times, ends) - times[0], 1)[0]


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
