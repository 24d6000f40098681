"""YOLOv1's decode against plain loops, and its layers against the original program."""

import ctypes
import re
import struct

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lookonce
from lookonce.config import ModelConfig
from lookonce.models.loading import load_model
from lookonce.yolo import GridFormat, Selection, decode_grid, detect_grid
from tests import reference
from tests.darknet_files import seeded_model, seeded_weights, write_model
from tests.networks import SMALL_V1, error, noise, plain_output
from tests.test_losses import GRIDS
from tests.test_region import MODES, assert_close, by_image


@given(st.integers(0, 2**32), st.sampled_from([*GRIDS, GridFormat()]), st.sampled_from(MODES))
def test_detections_match_the_loops_in_each_layout(device, seed, grid, mode):
    random, selection = torch.Generator().manual_seed(seed), Selection(threshold=0.4, **mode)
    output = torch.randn(2, grid.side**2 * (grid.classes + 5 * grid.boxes), generator=random) * 0.25 + 0.45
    output[torch.rand(output.shape, generator=random) < 0.003] = torch.nan
    expected = [reference.select(reference.decode_grid(values, grid), selection) for values in output.tolist()]
    assert_close(by_image(detect_grid(output.to(device), grid, selection), 2), expected)


def test_infinite_outputs_give_finite_boxes_and_a_wrong_size_is_refused():
    candidates = decode_grid(torch.tensor([torch.inf, -torch.inf, 1e30]).repeat(490)[None])
    assert len(candidates.boxes) == 98
    assert torch.column_stack(list(candidates)).isfinite().all()
    with pytest.raises(ValueError, match=r"expected 49 \* \(20 \+ 5 \* 2\) values an image, got \[1, 1471\]"):
        decode_grid(torch.zeros(1, 1471))


def test_a_port_that_ends_in_a_convolution_goes_through_the_pipeline(tmp_path):
    cfg = "[net]\nwidth=2\nheight=2\n[conv]\nfilters=6\nactivation=linear\n[detection]\ncoords=4\nside=2\nlayout=cells"
    kernel = np.zeros((6, 3))
    kernel[1, 0] = 1  # a red pixel gives its cell confidence
    model = write_model(tmp_path / "port.weights", cfg, {"0.bias": [0.9, 0, 0.5, 0.5, 1, 0.5], "0.kernel": kernel})
    picture = np.zeros((2, 2, 3), np.uint8)
    picture[1, 0, 0] = 255
    found = lookonce.Detector(model, precision="fp32")(picture)
    assert found.boxes.tolist() == [[0, 1.25, 1, 1.75]]
    assert found.scores.tolist() == pytest.approx([0.9])


class DarknetDetection(ctypes.Structure):
    _fields_ = (
        ("box", ctypes.c_float * 4),
        ("classes", ctypes.c_int),
        ("scores", ctypes.POINTER(ctypes.c_float)),
        ("mask", ctypes.c_void_p),
        ("objectness", ctypes.c_float),
        ("sort_class", ctypes.c_int),
    )


def run_darknet(weights, pixels, head):
    """The original program's raw output, and its boxes as centre, size and class scores."""
    library, count = ctypes.CDLL("/usr/lib/darknet/libdarknet.so"), ctypes.c_int()
    torch.set_flush_denormal(False)  # loading a library built with -ffast-math turns it on
    library.load_network.restype = ctypes.c_void_p
    library.network_predict.restype = ctypes.POINTER(ctypes.c_float)
    library.get_network_boxes.restype = ctypes.POINTER(DarknetDetection)
    network = ctypes.c_void_p(library.load_network(bytes(weights.with_suffix(".cfg")), bytes(weights), 0))
    planes = (pixels.permute(2, 0, 1) / 255).contiguous()
    output = torch.tensor(library.network_predict(network, ctypes.c_void_p(planes.data_ptr()))[: head.values])
    lowest = ctypes.c_float(-1e9)
    found = library.get_network_boxes(network, 1, 1, lowest, lowest, None, 1, ctypes.byref(count))
    return output, torch.tensor([[*each.box, *each.scores[: head.classes]] for each in found[: count.value]])


@pytest.mark.parametrize(("name", "thinning"), [("yolov1-tiny", 2), ("yolov1", 8)])
def test_the_official_layers_and_decode_equal_the_original_program(tmp_path, darknet_data, name, thinning):
    cfg = (darknet_data / "cfg" / f"{name}.cfg").read_text()
    cfg = re.sub(r"filters=(\d+)", lambda match: f"filters={int(match[1]) // thinning}", cfg)
    path = write_model(
        tmp_path / "v1.weights", re.sub(r"\n(batch|subdivisions)=\d+", r"\n\1=1", cfg), seeded_weights(cfg)
    )
    model = load_model(ModelConfig(name=path))
    assert (model.resize, model.canvas.width) == ("stretch", 448)

    pixels, head = noise(model, 1), model.architecture.head
    raw, decoded = run_darknet(path, pixels[0], head)
    output = plain_output(model, pixels)
    assert error(output.flatten(), raw) < 1e-3
    ours = decode_grid(output, GridFormat(**vars(head)))
    centres, sizes = (ours.boxes[:, :2] + ours.boxes[:, 2:]) / 2, ours.boxes[:, 2:] - ours.boxes[:, :2]
    torch.testing.assert_close(torch.column_stack([centres, sizes, ours.class_scores]), decoded, atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("major", [0, 1001], ids=["plain", "transposed"])
def test_connected_batch_norm_and_old_files_equal_the_original_program(tmp_path, darknet_data, major):
    cfg = SMALL_V1.replace("[net]", "[net]\nchannels=3")
    path = write_model(tmp_path / "v1.weights", cfg, seeded_model(cfg).weights, version=(0, 1))
    path.write_bytes(struct.pack("<i", major) + path.read_bytes()[4:])
    model = load_model(ModelConfig(name=path))
    pixels = noise(model, 1)
    assert error(plain_output(model, pixels).flatten(), run_darknet(path, pixels[0], model.architecture.head)[0]) < 1e-3
