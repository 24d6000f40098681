"""The int8 engine against the plain network, and `lookonce quantize`."""

import pickle
import re
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lookonce import Detector, footage
from lookonce.agreement import compare
from lookonce.config import ModelConfig
from lookonce.detections import Detections
from lookonce.engines import check_precision, create_engine
from lookonce.engines.calibration import calibrate
from lookonce.engines.int8 import Code, Int8Conv
from lookonce.errors import UsageError
from lookonce.models.layers import Conv
from lookonce.models.loading import load_model
from lookonce.models.network import weighted_sums
from lookonce.placement import Canvas
from lookonce.sources import Source
from tests.clips import assert_boxes_show_scene, scene, write_clip
from tests.commands import lookonce, refusal
from tests.darknet_files import seeded_model
from tests.networks import MOBILE, ODD_LAYERS, SMALL_V1, noise, plain_output


def rms_error(actual, expected):
    return float((actual - expected).square().mean().sqrt() / expected.std())


@given(
    st.sampled_from([(1, 1), (3, 1), (3, 2), (5, 2), (7, 1)]),
    st.sampled_from([(3, 1), (20, 1), (20, 2), (20, 10), (20, 20)]),
    st.integers(1, 7),
    st.integers(1, 7),
    st.booleans(),
)
def test_a_convolution_is_exact_at_the_ends_of_its_range(window, grouping, height, width, has_zero):
    """Without VNNI, these are the products whose sums would saturate."""
    torch.manual_seed(height)
    (size, stride), (channels, groups) = window, grouping
    layer = Conv(20, size, stride, size // 2, groups, False, "linear")
    code = Code(torch.ones(channels), torch.randint(0, 200, (channels,)).float() * has_zero)
    kernel, bias = torch.randn(20, channels // groups, size, size).add(1).sign(), torch.randn(20)
    x = 255 * (torch.rand(2, channels, height, width) < 0.8) - code.zero[:, None, None]
    output = Int8Conv(layer, kernel, bias, code, torch.zeros(channels), pool=None, wanted=None)(x)
    torch.testing.assert_close(output, weighted_sums(layer, x, kernel, bias), atol=0.05, rtol=0)


@pytest.mark.parametrize("cfg", [ODD_LAYERS, MOBILE, SMALL_V1], ids=["odd", "mobile", "v1"])
def test_the_engine_is_near_the_plain_network_and_alike_at_every_batch_size(cfg):
    model = seeded_model(cfg)
    seen, pixels = noise(model, 31).split(20)
    engine, before = create_engine(calibrate(model, [seen]), "cpu", "int8"), pixels.clone()
    output = engine(pixels)
    assert rms_error(output, plain_output(model, pixels)) < 0.04
    torch.testing.assert_close(torch.cat([engine(one) for one in pixels.split(1)]), output, atol=1e-4, rtol=0)
    alone = [engine.submit([one])().scores for one in pixels.split(1)]
    torch.testing.assert_close(engine.submit([pixels])().scores, torch.cat(alone))
    assert torch.equal(pixels, before)


def test_the_bundled_model_finds_the_same_people_in_int8():
    clip = Source("demo", str(files("lookonce") / "demo" / "pedestrians.mp4"))
    frames, _ = footage.sample_footage([clip], Canvas(416, 312, "stretch"), 6, lambda *_: None)
    pictures = [frame.pixels for frame in frames]
    lost, added, ious, _ = compare(*(Detector(device="cpu", precision=each)(pictures) for each in ("fp32", "int8")))
    assert len(ious) > 5 * max(lost, added, 3)
    assert np.mean(ious) > 0.88


def test_int8_needs_the_cpu_and_a_calibration_of_these_very_weights(model):
    with pytest.raises(UsageError, match="`lookonce quantize`"):
        load_model(ModelConfig(name=model, precision="int8"))
    model = pickle.loads(pickle.dumps(load_model(ModelConfig())))  # as Ray hands it to an actor
    assert replace(model, threshold=0.1).calibration
    with pytest.raises(UsageError, match="add --device cpu"):
        check_precision(torch.device("cuda"), "int8")
    with pytest.raises(UsageError, match="`lookonce quantize`"):
        create_engine(replace(model, weights={name: 2 * each for name, each in model.weights.items()}), "cpu", "int8")


def test_detections_are_paired_once_and_within_their_class():
    def found(*rows):
        table = np.array(rows, np.float32).reshape(-1, 3)
        boxes = np.array([[left, 0, left + 10, 10] for left in table[:, 0]], np.float32).reshape(-1, 4)
        return Detections(boxes, table[:, 1], table[:, 2].astype(np.int64), [""] * len(rows))

    before = [found((0, 0.75, 0), (1, 0.5, 0), (50, 0.5, 0)), found(), found((0, 1, 0))]
    after = [found((50, 0.5, 1), (0, 0.5, 0)), found((0, 1, 0)), found()]
    assert compare(before, after) == (3, 2, [1], [-0.25])


@pytest.mark.parametrize("name", ["timed.mp4", "bare.h264"])
def test_the_sample_is_spread_over_every_source(tmp_path, name):
    write_clip(tmp_path / name, 200, draw=lambda index: np.full((32, 32, 3), index, np.uint8))
    Image.new("RGB", (9, 9), "white").save(tmp_path / "white.png")
    sources = [Source(each, str(tmp_path / each)) for each in (name, "white.png")]
    frames, problems = footage.sample_footage(sources, Canvas(8, 8, "stretch"), 11, lambda *_: None)
    white, *greys = [frame.pixels.mean() for frame in frames]
    assert (white, problems, len(greys)) == (255, [], 10)
    assert np.diff([0, *greys, 200]).max() < 40


def test_sampling_keeps_to_its_time(monkeypatch, caplog, long_clip):
    monkeypatch.setattr(footage, "READING_SECONDS", 0)
    frames, _ = footage.sample_footage([Source("long", str(long_clip))], Canvas(8, 8, "stretch"), 9, lambda *_: None)
    assert frames
    assert "long is slow to read" in caplog.text


def test_quantize_writes_a_model_that_works_in_int8_despite_a_bad_source(tmp_path, model, clip):
    output, bad = tmp_path / "small.safetensors", tmp_path / "bad.mp4"
    bad.write_text("no video")
    result = lookonce("quantize", bad, clip, "--model", model, "--output", output, "--frames", 16, status=1)
    assert "bad.mp4 is not a video" in result.stderr
    assert re.search(r"on 12 frames.*On 4 other.*Kept +8 of 8.*Added +0.*IoU.*Speed +\d", result.stdout, re.DOTALL)
    found = Detector(output, device="cpu", precision="int8")(scene())
    assert_boxes_show_scene(list(zip(found.labels, found.boxes, strict=True)))

    assert "already exists" in refusal("quantize", clip, "--output", output)
    assert "must end in .safetensors" in refusal("quantize", clip, "--output", tmp_path / "m.weights")
    assert "bad.mp4 is not a video" in refusal("quantize", bad, "--output", tmp_path / "m.safetensors")
    assert not (tmp_path / "m.safetensors").exists()
