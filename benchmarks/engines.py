"""lookonce's CPU engine, with its head and NMS, beside the network alone in torch, OpenCV and OpenVINO.

Needs the `bench` extra.
"""

import argparse
import os
import sys
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import cv2
import torch

from benchmarks.common import DEMO_CLIP, best_seconds, describe_machine, model_file, print_table
from lookonce.config import ModelConfig
from lookonce.engines import create_engine
from lookonce.engines.calibration import calibrate
from lookonce.footage import sample_footage
from lookonce.models.loading import load_model
from lookonce.models.network import Network
from lookonce.placement import Canvas, stack
from lookonce.sources import Source
from lookonce.video.images import picture_from_array
from lookonce.video.pictures import Scaler

BATCH_SIZES = (1, 8)


def openvino_at_its_default_precision(network, images):
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    sys.modules["openvino_telemetry"] = None  # it then uses a stand-in that sends nothing
    import openvino

    # Traced with pooling as the one operator that OpenVINO has a kernel for, so that it runs at its best.
    with patch.object(torch.Tensor, "is_cpu", False), warnings.catch_warnings(action="ignore"):
        traced = openvino.convert_model(network, example_input=images, input=[list(images.shape)])
    compiled = openvino.compile_model(traced, "CPU")
    return compiled, compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()


def frames(model):
    """The demonstration clip as the model takes 16:9 video."""
    wide = Canvas(640, 360, "stretch")
    sample = sample_footage([Source("demo", str(DEMO_CLIP))], wide, max(BATCH_SIZES), lambda *_: None)
    scale = Scaler(model.canvas)
    return torch.from_numpy(stack([scale(picture_from_array(each.pixels)) for each in sample.frames]).runs[0])


def measure(path):
    whole = load_model(ModelConfig(name=path, trim=False))
    pixels = frames(whole)
    whole, plain = calibrate(whole, [pixels[::2]]), Network(whole.architecture, whole.weights)
    opencv = cv2.dnn.readNetFromDarknet(str(path.with_suffix(".cfg")), str(path))
    ours = {}
    for model in (whole, replace(whole, trim=True)) if whole.architecture.size_step else (whole,):
        given = frames(model)
        for precision in ("auto", "int8"):
            engine = create_engine(model, "cpu", precision)
            ours[f"lookonce, {engine}, {given.shape[2]}x{given.shape[1]}"] = engine, given

    def run_opencv(images):
        opencv.setInput(images)
        opencv.forward()

    def run_ours(engine, given):
        with torch.inference_mode():
            engine.submit([given])()

    rates = {}
    for size in BATCH_SIZES:
        images = (pixels[:size].permute(0, 3, 1, 2) / 255).contiguous()
        openvino, precision = openvino_at_its_default_precision(plain, images)
        calls = {
            "torch eager, fp32": partial(plain, images),
            f"OpenCV {cv2.__version__} DNN": partial(run_opencv, images.numpy()),
            f"OpenVINO, {precision}": partial(openvino, images.numpy(), share_inputs=True),
        } | {name: partial(run_ours, engine, given[:size]) for name, (engine, given) in ours.items()}
        for name, seconds in best_seconds(calls, rounds=2).items():
            rates.setdefault(name, []).append(size / seconds)
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["yolov2-voc", "yolov2-tiny-voc"])
    print(describe_machine())
    for choice in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            rates = measure(model_file(choice, folder))
        peer = next(max(row) for name, row in rates.items() if name.startswith("OpenVINO"))
        print_table(
            [f"{choice}, frames a second", *(f"batch {size}" for size in BATCH_SIZES), "its best / OpenVINO's"],
            [[name, *(f"{rate:.1f}" for rate in row), f"{max(row) / peer:.2f}x"] for name, row in rates.items()],
        )


if __name__ == "__main__":
    main()
