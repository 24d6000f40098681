"""A tuned OpenVINO loop at its default precision. The variant is the performance hint.

A thread decodes, the graph converts the pixels, requests run asynchronously, and their callbacks store the results.
"""

import os
import sys
import warnings
from pathlib import Path
from queue import Queue
from threading import Thread
from unittest.mock import patch

from benchmarks.peers.task import Task

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
sys.modules["openvino_telemetry"] = None  # it then uses a stand-in that sends nothing

import openvino  # noqa: E402
from openvino.preprocess import ColorFormat, PrePostProcessor  # noqa: E402


def convert(network, shape):
    import torch

    # Traced with pooling as the one operator that OpenVINO has a kernel for, so that it runs at its best.
    with patch.object(torch.Tensor, "is_cpu", False), warnings.catch_warnings(action="ignore"):
        return openvino.convert_model(network, example_input=torch.zeros(shape), input=[list(shape)])


def export(network, size, weights):
    """Save a graph that takes uint8 BGR pictures, beside the weights. It is done beforehand, as a user would."""
    steps = PrePostProcessor(convert(network, (1, 3, *size[::-1])))
    pixels = steps.input()
    pixels.tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    pixels.tensor().set_color_format(ColorFormat.BGR)
    pixels.model().set_layout(openvino.Layout("NCHW"))
    pixels.preprocess().convert_element_type(openvino.Type.f32).convert_color(ColorFormat.RGB).scale(255)
    openvino.save_model(steps.build(), weights.with_suffix(".xml"), compress_to_fp16=False)


def default_precision():
    return openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name().replace("f32", "fp32")


def main(task):
    graph = Path(task.weights).with_suffix(".xml")
    compiled = openvino.compile_model(graph, "CPU", {"PERFORMANCE_HINT": task.variant})
    # With one to spare, the next frame is already waiting while a callback runs.
    requests = openvino.AsyncInferQueue(compiled, compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS") + 1)
    requests.set_callback(lambda request, frame: task.store(*frame, *task.decode(request.get_output_tensor().data[0])))
    frames = Queue(len(requests))

    def read():
        try:
            for frame in task.letterboxed_frames():
                frames.put(frame)
        finally:
            frames.put(None)

    Thread(target=read, daemon=True).start()
    for video, index, picture in iter(frames.get, None):
        requests.start_async(picture[None], (video, index))
    requests.wait_all()


if __name__ == "__main__":
    main(Task.from_command_line())
