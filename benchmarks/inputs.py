"""Many small images and 4K video, through `run` and `detect`, beside the limit that decoding and the network set."""

import argparse
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import av
import torch
from PIL import Image

from benchmarks.common import DEMO_CLIP, best_seconds, describe_machine, model_file, print_table
from benchmarks.runs import run_detect, run_pipeline
from lookonce.config import Config, ModelConfig
from lookonce.models.loading import load_model
from lookonce.placement import stack
from lookonce.predictor import Predictor
from lookonce.sources import resolve_sources
from lookonce.video.pictures import Scaler
from lookonce.video.reader import read_pictures
from tests.clips import write_clip
from tests.servers import RedisServer


def demo_pictures(size):
    with av.open(str(DEMO_CLIP)) as container:
        return [frame.reformat(*size, "rgb24").to_ndarray() for frame in islice(container.decode(video=0), 20)]


def make_images(folder, count):
    folder.mkdir()
    for index, pixels in enumerate(islice(cycle(demo_pictures((320, 240))), count)):
        Image.fromarray(pixels).save(folder / f"{index:05}.jpg", quality=85)
    return folder


def make_4k(path, frames):
    pictures = demo_pictures((3840, 2160))
    write_clip(path, draw=pictures.__getitem__, options={"crf": "26", "g": "20", "preset": "veryfast"})
    path.write_bytes(path.read_bytes() * (frames // 20))
    return path


def core_milliseconds(source, weights):
    """The processor time that a frame needs, with nothing else running: to decode and scale, and in the network."""
    config = ModelConfig(name=weights, resize="stretch")
    predictor = Predictor(load_model(config), config)
    scale, started = Scaler(predictor.canvas), time.process_time()
    scaled = [scale(each) for file in resolve_sources(Config(sources=[source]))[:500] for each in read_pictures(file)]
    decoding = (time.process_time() - started) / len(scaled)
    batch = stack(scaled[: predictor.batch_size])
    network = best_seconds({"": lambda: predictor(batch)})[""] / predictor.batch_size * torch.get_num_threads()
    return 1000 * decoding, 1000 * network


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="yolov2-tiny-voc", help="an official network, for seeded weights, or a file")
    parser.add_argument("--images", type=int, default=10_000)
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        weights, server = model_file(arguments.model, folder), RedisServer(folder)
        inputs = {
            f"{arguments.images:,} JPEGs of 320x240": make_images(folder / "images", arguments.images),
            "H.264 at 3840x2160": make_4k(folder / "4k.h264", 600),
        }
        try:
            for title, source in inputs.items():
                decoding, network = core_milliseconds(source, weights)
                limit = 1000 * torch.get_num_threads() / (decoding + network)
                options = "--model", weights, "--resize", "stretch"
                rates = run_pipeline([source], options, server).rate, run_detect([source], options).rate
                shares = (f"{rate:.0f} ({rate / limit:.0%})" for rate in rates)
                rows.append([title, f"{decoding:.1f}", f"{network:.1f}", f"{limit:.0f}", *shares])
        finally:
            server.kill()
    print_table(
        [weights.stem, "Decode, core ms", "Network, core ms", "Limit, frames a second", "`run`", "`detect`"], rows
    )


if __name__ == "__main__":
    main()
