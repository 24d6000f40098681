"""From many 1080p H.264 files to detections on one GPU, by NVDEC and by the CPU. Needs no Ray or Redis."""

import os
import tempfile
import time
from pathlib import Path

import av
import numpy as np

from benchmarks.common import DEMO_CLIP, clip_of_length, model_file, print_table
from lookonce.config import ModelConfig
from lookonce.decoding import Decoding
from lookonce.models.loading import load_model
from lookonce.models.zoo import BUNDLED
from lookonce.nvdec import decoding_gpu
from lookonce.predictor import Predictor
from lookonce.sources import Source
from lookonce.tasks import NVDEC_THREADS, Task

WARM_UP_SECONDS, SECONDS = 1.5, 2.0


def camera_clip(path, width, height):
    """The demonstration clip, enlarged and given a sensor's noise, at a camera's 4 Mbit/s for 1080p."""
    random = np.random.default_rng(0)
    with av.open(str(DEMO_CLIP)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream("h264", rate=30, options={"preset": "veryfast", "g": "60"})
        stream.width, stream.height, stream.bit_rate = width, height, 4_000_000 * width * height // (1920 * 1080)
        for frame in source.decode(video=0):
            planes = frame.reformat(width, height).to_ndarray()
            noisy = planes.clip(0, 247) + random.integers(0, 8, planes.shape, np.uint8)
            target.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, "yuv420p")))
        target.mux(stream.encode())
    return clip_of_length(path, 20_000 * 640 // width, path.with_suffix(".h264"))


def measure(predictor, clip, files, gpu):
    """Frames a second, and the cores that took."""
    decoding = Decoding(predictor.canvas, predictor.batch_size, files, gpu=gpu)
    decoding.add(Task(Source(str(index), str(clip))) for index in range(files))
    results = predictor.stream(iter(lambda: decoding.take(1)[1], None))

    def run_for(seconds):
        started, worked, frames = time.perf_counter(), time.process_time(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            frames += len(next(results).counts)
        return f"{frames / elapsed:,.0f} ({(time.process_time() - worked) / elapsed:.1f})"

    run_for(WARM_UP_SECONDS)
    figures = run_for(SECONDS)
    decoding.stop()
    return figures


def main(network):
    rows, cores = [], os.cpu_count()
    with tempfile.TemporaryDirectory() as folder:
        large, small = (
            camera_clip(Path(folder, "1080p.mp4"), 1920, 1080),
            camera_clip(Path(folder, "360p.mp4"), 640, 360),
        )
        for name, cases in (
            (network, [(large, NVDEC_THREADS, cores)]),
            (BUNDLED, [(large, NVDEC_THREADS, cores), (large, 1, 1), (small, NVDEC_THREADS, cores), (small, 1, 1)]),
        ):
            config = ModelConfig(name=model_file(name, folder) if name != BUNDLED else name, device="cuda")
            predictor = Predictor(load_model(config), config)
            gpu = decoding_gpu("auto", predictor.engine.device)
            for clip, nvdec_files, cpu_files in cases:
                on_gpu = "no NVDEC" if gpu is None else measure(predictor, clip, nvdec_files, gpu)
                what = f"{name}, {'many' if cpu_files > 1 else 'one'} {clip.stem}"
                rows.append([what, on_gpu, measure(predictor, clip, cpu_files, None)])
    print_table(["Files to detections: frames a second (cores)", "NVDEC", "CPU decoding"], rows)
