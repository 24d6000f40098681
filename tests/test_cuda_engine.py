"""The CUDA engine's graphs, streams and recoveries. These need a GPU, and of libraries only torch."""

import threading
from dataclasses import replace

import pytest
import torch

from lookonce.engines import create_engine
from lookonce.engines.base import Fp16OverflowError
from lookonce.models.heads import bind_head
from lookonce.models.zoo import OFFICIAL
from lookonce.yolo import Selection
from tests.darknet_files import seeded_model
from tests.networks import MOBILE, SMALL_V1, error, noise, plain_output

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


def expected_boxes(engine, model, pixels, selection):
    """The tensor code's result on the engine's own output, so that rounding in the network plays no part."""
    found = bind_head(model.architecture.head, torch.device("cuda")).detect(engine(pixels), selection)
    return [column.cpu() for column in found]


def assert_same(found, expected):
    assert len(expected[0]) > 0
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("cfg", "selection"),
    [
        (MOBILE, Selection(threshold=0.4)),
        (MOBILE, Selection(threshold=0, nms_iou=0.9)),  # far more boxes than the first copy brings back
        (MOBILE, Selection(threshold=0.2, multi_label=True)),
        (SMALL_V1, Selection(threshold=0.1)),
    ],
    ids=["few", "many", "multi-label", "v1"],
)
def test_batches_in_flight_together_keep_their_own_results(cfg, selection):
    model = seeded_model(cfg)
    engine, pixels = create_engine(model, "cuda", selection=selection, batch_size=8), noise(model, 40)
    batches = pixels.split([8, 8, 1, 4, 8, 2, 8, 1])
    waiting = [engine.submit((batch.cuda() if at % 3 == 2 else batch).split(3)) for at, batch in enumerate(batches)]
    for collect, batch in zip(waiting, batches, strict=True):
        assert_same(collect(), expected_boxes(engine, model, batch, selection))


def test_the_padding_of_a_batch_and_other_shapes_change_nothing():
    model = replace(seeded_model(MOBILE), trim=True)
    engine, pixels = create_engine(model, "cuda", batch_size=8), noise(model, 8)
    for batch in (pixels, pixels[:, :24].contiguous(), pixels[:, :, :16].contiguous()):
        whole, part = engine.submit([batch])(), engine.submit([batch[:5]])()
        assert_same(whole, expected_boxes(engine, model, batch, Selection()))
        assert_same(part, [column[whole.images < 5] for column in whole])


def test_submitting_never_waits_for_the_card():
    model = seeded_model(MOBILE)
    engine, pixels = create_engine(model, "cuda", batch_size=4), noise(model, 4)
    torch.cuda.set_sync_debug_mode("error")
    try:
        collect = engine.submit([pixels])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(collect().scores) > 0


def test_a_graph_is_recorded_while_other_threads_use_the_card():
    model, done = replace(seeded_model(MOBILE), trim=True), threading.Event()
    engine, pixels = create_engine(model, "cuda", batch_size=2), noise(model, 2)

    def meddle():
        while not done.is_set():
            torch.ones(1000, device="cuda").sum().item()

    thread = threading.Thread(target=meddle)
    thread.start()
    try:
        for width in (8, 16, 24, 32):
            batch = pixels[:, :, :width].contiguous()
            assert_same(engine.submit([batch])(), expected_boxes(engine, model, batch, Selection()))
    finally:
        done.set()
        thread.join()


def test_yolov2_matches_the_plain_network():
    model = seeded_model(OFFICIAL["yolov2-voc"].cfg)
    pixels = noise(model, 2)
    assert error(create_engine(model, "cuda", batch_size=2)(pixels), plain_output(model, pixels)) < 0.03


def test_a_tighter_budget_gives_a_smaller_batch():
    model = seeded_model(OFFICIAL["yolov2-tiny-voc"].cfg)
    tight, loose = (create_engine(model, "cuda", budget_seconds=seconds).batch_size for seconds in (1e-6, 1))
    assert tight == 1 < loose


def test_an_overflow_is_caught():
    model = seeded_model(MOBILE)
    model.weights["1.kernel"] *= 1e6
    with pytest.raises(Fp16OverflowError):
        create_engine(model, "cuda", batch_size=1).submit([noise(model, 1)])()


def test_usage_is_counted_once():
    model = seeded_model(MOBILE)
    engine = create_engine(model, "cuda", batch_size=1)
    engine.submit([noise(model, 1)])()
    usage = engine.usage()
    assert usage.gpu.startswith("GPU-")
    assert usage.busy_seconds > 0 == engine.usage().busy_seconds
    assert 0 < usage.used_bytes < usage.total_bytes
