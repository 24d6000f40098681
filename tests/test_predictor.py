"""Batches of mixed shapes, and the ways that a batch survives running out of memory or of fp16's range."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lookonce.config import ModelConfig
from lookonce.engines.base import Fp16OverflowError
from lookonce.errors import UnfinishedError, UsageError
from lookonce.models.loading import load_model
from lookonce.placement import Canvas, Scaled, stack
from lookonce.predictor import Predictor
from tests.darknet_files import seeded_model
from tests.networks import MOBILE

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SIZES = [(640, 360), (300, 400), (64, 64)]


def pictures(canvas, sizes):
    random, placements = np.random.default_rng(0), [canvas.place(*size) for size in sizes]
    return [Scaled(random.integers(0, 256, (at.height, at.width, 3), np.uint8), at) for at in placements]


def assert_same(found, expected):
    assert found.counts == expected.counts
    assert sum(found.counts) > 0
    np.testing.assert_allclose(np.sort(found.scores), np.sort(expected.scores), atol=2e-3)


@pytest.mark.parametrize(
    ("size", "placement"),
    [
        ((1920, 1080), (0, 11, 416, 234, 416, 256)),
        ((768, 576), (0, 4, 416, 312, 416, 320)),
        ((9, 999), (14, 0, 3, 416, 32, 416)),
    ],
)
def test_trimming_keeps_the_scale_and_cuts_to_whole_cells(size, placement):
    assert Canvas(416, 416, "letterbox", 32).place(*size) == (*placement[:4], *size, *placement[4:])


def test_only_a_letterbox_of_a_network_that_takes_any_size_is_trimmed(model):
    assert load_model(ModelConfig()).canvas.trim_step == 32
    assert load_model(ModelConfig(trim=False)).canvas.trim_step is None
    assert load_model(ModelConfig(resize="stretch")).canvas.trim_step is None
    assert [load_model(ModelConfig(name=model, trim=trim)).canvas.trim_step for trim in (None, True)] == [None, 2]
    with pytest.raises(UsageError, match="this model stretches"):
        load_model(ModelConfig(resize="stretch", trim=True))


@settings(max_examples=20)
@given(st.lists(st.sampled_from(SIZES), min_size=1, max_size=12), st.integers(1, 5))
def test_a_picture_gets_the_same_boxes_in_any_company(sizes, batch_size):
    model = replace(seeded_model(MOBILE), trim=True, threshold=0.45)
    predictor = Predictor(model, ModelConfig(device="cpu", precision="fp32", batch_size=batch_size))
    scaled = pictures(model.canvas, sizes)
    alone = predictor.stream(stack([each]) for each in scaled)
    for together, expected in zip(predictor(stack(scaled)).split(model.labels), alone, strict=True):
        np.testing.assert_allclose(together.boxes, expected.boxes, atol=0.01)


def test_a_batch_that_does_not_fit_is_split_and_one_frame_that_does_not_is_an_error(monkeypatch, caplog):
    model = seeded_model(MOBILE)
    predictor = Predictor(model, ModelConfig(device="cpu", batch_size=8))
    batch, submit, room = stack(pictures(model.canvas, SIZES * 3)), predictor.engine.submit, 3
    expected = predictor(batch)

    def cramped(runs):
        if sum(map(len, runs)) > room:
            raise torch.OutOfMemoryError
        return submit(runs)

    monkeypatch.setattr(predictor.engine, "submit", cramped)
    assert_same(predictor(batch), expected)
    assert caplog.messages[-1].endswith("batches shrink to 2 frames")
    room = 0
    with pytest.raises(UnfinishedError, match="no room for even one frame"):
        predictor(batch)


@pytest.mark.gpu
@needs_gpu
def test_a_card_that_really_runs_out_of_memory_loses_no_frame():
    model, config = load_model(ModelConfig(threshold=0.01)), ModelConfig(device="cuda", batch_size=128)
    batch = stack(pictures(model.canvas, [(300, 400)] * 128))  # a shape with no graph yet
    expected = Predictor(model, config.model_copy(update={"batch_size": 4}))(batch)
    predictor = Predictor(model, config)
    predictor.engine.batch_size *= 2
    predictor.engine.shrink()  # which forgets its graphs, and so frees their memory
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 600e6) / total)
    try:
        found = predictor(batch)
        assert predictor.batch_size < 128
        assert 1 <= Predictor(model, config).batch_size < 128
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert len(found.counts) == 128
    np.testing.assert_allclose(found.counts, expected.counts, atol=2)


@pytest.mark.gpu
@needs_gpu
def test_a_model_that_overflows_fp16_carries_on_in_bf16():
    model = seeded_model(MOBILE.replace("relu6", "leaky"))
    model.weights["0.kernel"] *= 6e4  # so a black warm-up passes, and a picture does not
    model.weights["1.kernel"] /= 6e4
    batch = stack(pictures(model.canvas, SIZES))
    predictor = Predictor(model, ModelConfig(device="cuda", batch_size=4))
    assert predictor.engine.dtype == torch.float16
    in_flight = [predictor.submit(batch) for _ in range(2)]
    expected = Predictor(model, ModelConfig(device="cuda", precision="bf16", batch_size=4))(batch)
    for collect in in_flight:
        assert_same(collect(), expected)
    with pytest.raises(Fp16OverflowError):
        Predictor(model, ModelConfig(device="cuda", precision="fp16", batch_size=4))(batch)
