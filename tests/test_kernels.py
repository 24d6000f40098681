"""The Triton kernels against the same references as the tensor code: on the GPU, or in Triton's interpreter."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from lookonce.models.layers import Conv, Shape
from lookonce.models.network import PlainLayer
from lookonce.placement import Canvas
from lookonce.yolo import Selection
from tests import reference
from tests.darknet_files import seeded_model
from tests.networks import MOBILE, ODD_LAYERS, SMALL_V1, error, noise, plain_output
from tests.test_nms import entries

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy's, from inside the interpreter

from lookonce.engines import fused  # noqa: E402
from lookonce.engines.cuda import unpack  # noqa: E402
from lookonce.kernels import colour, region  # noqa: E402

ANCHORS = [(1.0, 1.5), (2.5, 2.0), (4.0, 4.0)]


@pytest.mark.parametrize(
    ("channels", "layer", "pool"),
    [
        (3, Conv(32, 3, 1, 1, 1, False, "leaky"), True),
        (32, Conv(64, 3, 1, 1, 1, False, "leaky"), True),
        (6, Conv(20, 5, 2, 2, 1, False, "logistic"), True),
        (3, Conv(32, 3, 2, 1, 1, False, "relu6"), False),
        (136, Conv(125, 1, 1, 0, 1, False, "linear"), False),
        (24, Conv(144, 1, 1, 0, 1, False, "relu6"), False),
        (72, Conv(72, 5, 2, 2, 72, False, "relu6"), False),
        (5, Conv(5, 3, 1, 0, 5, False, "relu"), False),
        (64, Conv(40, 3, 1, 1, 1, False, "leaky"), True),
        (48, Conv(24, 3, 1, 1, 2, False, "relu"), False),
    ],
)
def test_convolutions_match_the_plain_one(triton_device, channels, layer, pool):
    torch.manual_seed(channels)
    for count, height, width in [(1, 4, 4), (3, 8, 12)] if pool else [(1, 3, 3), (3, 7, 10)]:
        kernel = torch.randn(layer.filters, channels // layer.groups, layer.size, layer.size)
        kernel, bias = kernel * 3 / kernel[0].numel() ** 0.5, torch.randn(layer.filters)
        source, x = Shape(channels, height, width), torch.randn(count, channels, height, width).half()
        expected = PlainLayer(layer, source, kernel, bias)(x.float())
        step = fused._fastest(layer, source, kernel.to(triton_device), bias.to(triton_device), pool, torch.float16)
        actual = step(x.to(triton_device)).float().cpu()
        torch.testing.assert_close(actual, F.max_pool2d(expected, 2) if pool else expected, atol=0.015, rtol=0)


@pytest.mark.parametrize("cfg", [ODD_LAYERS, MOBILE, SMALL_V1], ids=["odd", "mobile", "v1"])
def test_the_fused_network_matches_the_plain_one(triton_device, cfg):
    model = seeded_model(cfg)
    network, pixels = fused.FusedNetwork(model, torch.device(triton_device), torch.float16), noise(model, 2)
    assert error(network(pixels.to(triton_device).permute(0, 3, 1, 2)), plain_output(model, pixels)) < 0.02


@settings(max_examples=60)
@given(entries, st.sampled_from([0, 0.125, 0.25, 0.5, 1]))
def test_nms_is_greedy_through_ties_and_exact_thresholds(triton_device, entries, threshold):
    table = torch.tensor([(*box, rank, group, rank) for box, rank, group in entries] + [(0,) * 6 + (-1,)]).float()
    found = region.suppress(table.T[:, None].contiguous().to(triton_device), Selection(nms_iou=threshold)).cpu()
    expected = reference.greedy_nms(*([entry[part] for entry in entries] for part in range(3)), threshold)
    assert found[1 : 1 + int(found[0, 0, 0]), 0, 6].tolist() == expected


@pytest.mark.parametrize(
    ("threshold_on", "rank_by", "agnostic"), list(itertools.product(*[["score", "objectness"]] * 2, [False, True]))
)
def test_the_head_matches_the_loops(triton_device, threshold_on, rank_by, agnostic):
    selection = Selection(threshold=0.3, threshold_on=threshold_on, rank_by=rank_by, class_agnostic=agnostic)
    output = torch.randn(4, 3 * 9, 5, 7, generator=torch.Generator().manual_seed(1))
    output[1, 4::9] = -9  # an empty scene
    for value, (channel, row, column) in zip(
        itertools.cycle([torch.nan, torch.inf, -torch.inf, 300]), itertools.product(range(9), [0], range(7))
    ):
        output[2, channel, (channel + row) % 5, (channel + column) % 7] = value if column < 2 else 2
    found = unpack(
        region.detect_region(output.to(triton_device), torch.tensor(ANCHORS).to(triton_device), selection).cpu()
    )
    for image, expected in enumerate(reference.detect(output.tolist(), ANCHORS, selection)):
        own = found.images == image
        assert found.class_ids[own].tolist() == [each.class_id for each in expected]
        np.testing.assert_allclose(found.scores[own], [each.score for each in expected], atol=1e-5)
        np.testing.assert_allclose(found.boxes[own].flatten(), np.ravel([each.box for each in expected]), 1e-4, 1e-5)
    assert len(found.images) > 30


def area_mean(plane, height, width):
    """Each pixel is repeated until the output's pixels cover whole ones."""
    fine = plane.repeat(height, axis=0).repeat(width, axis=1)
    return fine.reshape(height, plane.shape[0], width, plane.shape[1]).mean(axis=(1, 3))


@pytest.mark.parametrize(
    ("size", "bits", "full_range", "turn"),
    [
        ((46, 26), 8, False, (False, False, False)),
        ((10, 14), 8, True, (True, True, False)),
        ((34, 20), 16, False, (False, False, True)),
    ],
)
def test_yuv_becomes_the_area_mean_in_rgb(triton_device, size, bits, full_range, turn):
    (width, height), (transpose, mirror_x, mirror_y), random = size, turn, np.random.default_rng(0)
    luma, chroma = random.integers(0, 256, (height, width + 6)), random.integers(90, 170, (height // 2, width // 2, 2))
    at = Canvas(16, 16, "letterbox").place(*(size[::-1] if transpose else size))
    stored = (at.width, at.height) if transpose else (at.height, at.width)
    y, u, v = (area_mean(plane, *stored) for plane in (luma[:, :width], chroma[..., 0] - 128, chroma[..., 1] - 128))
    y, u, v = (y, u, v) if full_range else ((y - 16) * 255 / 219, u * 255 / 224, v * 255 / 224)
    rgb = np.dstack([y + 1.5748 * v, y - 0.1873 * u - 0.4681 * v, y + 1.8556 * u]).clip(0, 255)  # BT.709
    rgb = (rgb.swapaxes(0, 1) if transpose else rgb)[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
    expected = np.full((1, 16, 16, 3), 128.0)
    expected[0, at.top : at.top + at.height, at.left : at.left + at.width] = rgb

    luma, chroma = (
        torch.tensor((plane << bits - 8).astype(f"uint{bits}")).to(triton_device) for plane in (luma, chroma)
    )
    actual = colour.yuv_to_input(luma[:, :width], chroma, at, (0.2126, 0.0722), full_range, turn)
    np.testing.assert_allclose(actual.cpu(), expected, atol=0.52)
