"""The network alone: lookonce's CPU engine beside torch, OpenCV and OpenVINO. Needs the `bench` extra."""

import argparse
import os
import sys
import tempfile
import warnings
from functools import partial
from unittest.mock import patch

import cv2
import torch

from benchmarks.common import best_seconds, describe_machine, model_file, print_table
from lookonce.config import ModelConfig
from lookonce.engines import create_engine
from lookonce.models.loading import load_model
from lookonce.models.network import Network

BATCH_SIZES = (1, 4, 8)


def openvino_at_its_default_precision(network, images):
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    sys.modules["openvino_telemetry"] = None  # it then uses a stand-in that sends nothing
    import openvino

    # Traced with pooling as the one operator that OpenVINO has a kernel for, so that it runs at its best.
    with patch.object(torch.Tensor, "is_cpu", False), warnings.catch_warnings(action="ignore"):
        traced = openvino.convert_model(network, example_input=images, input=[list(images.shape)])
    compiled = openvino.compile_model(traced, "CPU")
    return compiled, compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()


def measure(path):
    model = load_model(ModelConfig(name=path))
    engine, plain = create_engine(model, "cpu"), Network(model.architecture, model.weights)
    opencv = cv2.dnn.readNetFromDarknet(str(path.with_suffix(".cfg")), str(path))
    width, height = model.architecture.input_size

    def run_opencv(images):
        opencv.setInput(images)
        opencv.forward()

    rates = {}
    for size in BATCH_SIZES:
        pixels = torch.randint(0, 256, (size, height, width, 3), dtype=torch.uint8)
        images = (pixels.permute(0, 3, 1, 2) / 255).contiguous()
        openvino, precision = openvino_at_its_default_precision(plain, images)
        calls = {
            "torch eager, fp32": partial(plain, images),
            f"OpenCV {cv2.__version__} DNN": partial(run_opencv, images.numpy()),
            f"OpenVINO, {precision}": partial(openvino, images.numpy(), share_inputs=True),
            f"lookonce, {engine}": partial(engine, pixels),
        }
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
        ours = max(next(reversed(rates.values())))
        print_table(
            [f"{choice}, frames a second", *(f"batch {size}" for size in BATCH_SIZES), "lookonce's best / its best"],
            [[name, *(f"{rate:.1f}" for rate in row), f"{ours / max(row):.2f}x"] for name, row in rates.items()],
        )


if __name__ == "__main__":
    main()
