"""The inputs and the timing that the benchmarks share."""

import time
from itertools import cycle, islice
from pathlib import Path

import av
import torch

import lookonce
from lookonce.engines.cpu import has_bf16
from lookonce.models.zoo import OFFICIAL
from tests.darknet_files import seeded_weights, write_model

DEMO_CLIP = Path(lookonce.__file__).parent / "demo" / "pedestrians.mp4"
WARM_UP_SHARE = 0.15


def describe_machine():
    name = torch.cpu.get_capabilities()["cpu_name"]
    return f"{name}, {torch.get_num_threads()} cores, {'with' if has_bf16() else 'no'} bf16; torch {torch.__version__}"


def model_file(choice, folder):
    """A .weights file as given, or an official network with seeded weights that find a few things in a frame."""
    if choice not in OFFICIAL:
        return Path(choice)
    cfg = OFFICIAL[choice].cfg
    weights = seeded_weights(cfg, objectness_bias=-2.5)
    weights[next(reversed(weights))] *= 4  # sharper scores, as a trained head has
    return write_model(Path(folder, f"{choice}.weights"), cfg, weights)


def clip_of_length(video, frames, path):
    """The video's packets, cut or repeated to so many frames."""
    with av.open(str(video)) as source, av.open(str(path), "w", format="h264") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux(video=0) if packet.size]
        for index, (data, is_keyframe) in enumerate(islice(cycle(packets), frames)):
            packet = av.Packet(data)
            packet.stream, packet.is_keyframe, packet.pts, packet.dts = stream, is_keyframe, index, index
            target.mux(packet)
    return path


def best_seconds(calls, rounds=5, least_seconds=0.3):
    """Each call's best time. They take turns, so that a noisy spell hits them all."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            call()
            started, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - started) < least_seconds:
                call()
                count += 1
            best[name] = min(best[name], elapsed / count)
    return best


def steady_rate(times):
    """Frames a second, from the end of the first batch after the warm-up. `times` has one for each frame."""
    first = next(at for at in range(int(len(times) * WARM_UP_SHARE), len(times)) if times[at + 1] - times[at] > 0.003)
    return (len(times) - 1 - first) / (times[-1] - times[first])


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
