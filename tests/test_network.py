"""The network and its engines against OpenCV 4, an outside implementation, and against plain loops."""

import itertools
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lookonce.engines import create_engine
from lookonce.engines.calibration import calibrate
from lookonce.engines.cpu import FusedConv, has_bf16
from lookonce.engines.eager import EagerEngine
from lookonce.engines.winograd import WinogradConv
from lookonce.errors import UsageError
from lookonce.models.layers import Conv, MaxPool, Shape
from lookonce.models.network import PlainLayer, max_pool
from lookonce.models.zoo import OFFICIAL
from lookonce.placement import LETTERBOX_GREY
from lookonce.yolo import Selection, decode_region
from tests.darknet_files import seeded_model, write_model
from tests.networks import MOBILE, ODD_LAYERS, PASSTHROUGH, SMALL_V1, error, noise, plain_output


@pytest.mark.parametrize("name", ["yolov2-voc", "yolov2-tiny-voc"])
def test_the_network_the_engine_and_the_decode_equal_opencv(tmp_path, name):
    cv2 = pytest.importorskip("cv2")
    model = seeded_model(OFFICIAL[name].cfg)
    write_model(tmp_path / "seeded.weights", OFFICIAL[name].cfg, model.weights)
    pixels = noise(model, 2)
    outside = cv2.dnn.readNetFromDarknet(str(tmp_path / "seeded.cfg"), str(tmp_path / "seeded.weights"))
    outside.setInput((pixels.permute(0, 3, 1, 2) / 255).contiguous().numpy())
    last_conv = [layer for layer in outside.getLayerNames() if layer.startswith("conv")][-1]
    raw, decoded = map(torch.from_numpy, outside.forward([last_conv, *outside.getUnconnectedOutLayersNames()]))

    output = plain_output(model, pixels)
    assert error(output, raw) < 2e-3  # OpenCV's batch norm has an epsilon of 1e-6
    assert error(create_engine(model, "cpu", "fp32")(pixels), output) < 1e-4
    ours, decoded = decode_region(output, torch.tensor(model.architecture.head.anchors)), decoded.flatten(0, 1)
    centres, sizes = (ours.boxes[:, :2] + ours.boxes[:, 2:]) / 2, ours.boxes[:, 2:] - ours.boxes[:, :2]
    torch.testing.assert_close(
        torch.column_stack([centres, sizes, ours.objectness]), decoded[:, :5], atol=1e-3, rtol=3e-3
    )
    scored = decoded[:, 5:] > 0  # OpenCV zeroes the low ones
    assert scored.sum() > 100
    torch.testing.assert_close(ours.class_scores[scored], decoded[:, 5:][scored], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "cfg", [ODD_LAYERS, MOBILE, SMALL_V1, OFFICIAL["yolov2-tiny"].cfg], ids=["odd", "mobile", "v1", "tiny"]
)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.15), ("fp16", 0.02)])
def test_engines_match_the_plain_network_at_every_batch_size(device, cfg, precision, tolerance):
    model = seeded_model(cfg)
    if device == "cpu" and (precision == "fp16" or (precision == "bf16" and not has_bf16())):
        with pytest.raises(UsageError, match=f"cannot use precision {precision}"):
            create_engine(model, device, precision)
        return
    engine, pixels = create_engine(model, device, precision, batch_size=1), noise(model, 11)
    expected, before = plain_output(model, pixels), pixels.clone()
    for count in (1, 2, 11, 1):
        assert error(engine(pixels[:count]), expected[:count]) < tolerance
    assert torch.equal(pixels, before)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 0.02), ("int8", 1e-4)])
@pytest.mark.parametrize(("rows", "columns"), [(slice(16, 76), slice(0, 96)), (slice(0, 96), slice(24, 72))])
def test_a_trimmed_input_goes_through_reorg_as_the_whole_one_does(device, precision, tolerance, rows, columns):
    if (device, precision) in (("cpu", "fp16"), ("cuda", "int8")):
        return
    model = seeded_model(PASSTHROUGH)
    pixels = torch.full((2, 96, 96, 3), LETTERBOX_GREY, dtype=torch.uint8)
    pixels[:, 32:64, 32:64] = noise(model, 2)[:, :32, :32]
    model = calibrate(model, [pixels])
    whole, trimmed = (
        create_engine(replace(model, trim=trim), device, precision, batch_size=1) for trim in (False, True)
    )
    expected = whole(pixels).float().cpu()
    assert error(trimmed(pixels), expected) < tolerance

    # Next to a cut, a convolution meets zeros instead of grey. Reorg scatters those few values, whatever its input.
    cells = (..., *(slice(each.start // 4, each.stop // 4) for each in (rows, columns)))
    prepared, unprepared = (
        (engine(pixels[:, rows, columns]).float().cpu() - expected[cells]).abs().amax(1) < tolerance * expected.std()
        for engine in (trimmed, whole)
    )
    assert prepared.float().mean() > 0.7
    assert unprepared.float().mean() < 0.5 or rows == slice(0, 96)  # it keeps columns in place


def test_the_eager_engine_runs_in_fp16_and_catches_overflow(device):
    model = seeded_model(ODD_LAYERS)
    pixels, settings = noise(model, 2), (torch.device(device), torch.float16, Selection())
    assert error(EagerEngine(model, *settings)(pixels), plain_output(model, pixels)) < 0.02
    model.weights["0.kernel"] *= 1e5
    with pytest.raises(UsageError, match="overflows in fp16"):
        EagerEngine(model, *settings).submit([pixels])


def test_an_engine_leaves_torchs_thread_count_alone():
    before, seen = torch.get_num_threads(), []
    model = seeded_model(ODD_LAYERS)
    create_engine(model, "cpu").submit([noise(model, 32)])()
    thread = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert [torch.get_num_threads(), *seen] == [before, before]


@given(
    st.integers(1, 3),
    st.integers(1, 30),
    st.integers(1, 30),
    st.sampled_from(["leaky", "linear", "logistic", "relu", "relu6"]),
)
def test_fast_convolutions_match_the_plain_one(count, height, width, activation):
    torch.manual_seed(height)
    layer, source = Conv(6, 3, 1, 1, 1, False, activation), Shape(5, height, width)
    kernel, bias, x = torch.randn(6, 5, 3, 3), torch.randn(6), torch.randn(count, *source)
    expected = PlainLayer(layer, source, kernel, bias)(x)
    torch.testing.assert_close(WinogradConv(layer, source, kernel, bias)(x), expected, atol=2e-4, rtol=0)
    torch.testing.assert_close(FusedConv(layer, kernel, bias)(x), expected, atol=2e-5, rtol=0)


@given(st.integers(1, 5), st.integers(1, 3), st.integers(5, 9), st.integers(5, 9), st.data())
def test_max_pool_pads_as_darknet_does(device, size, stride, height, width, data):
    padding = data.draw(st.sampled_from([size - 1, 0, 2 * (size - 1)]))
    x = -1 - np.random.default_rng(0).random((height, width), np.float32)  # below zero, so that zero padding would win
    expected = np.empty([(side + padding - size) // stride + 1 for side in x.shape], np.float32)
    for row, column in itertools.product(*map(range, expected.shape)):
        top, left = row * stride - padding // 2, column * stride - padding // 2
        expected[row, column] = x[max(top, 0) : top + size, max(left, 0) : left + size].max()
    pooled = max_pool(torch.from_numpy(x)[None, None].to(device), MaxPool(size, stride, padding))
    assert pooled[0, 0].tolist() == expected.tolist()
