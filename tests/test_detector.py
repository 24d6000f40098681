import multiprocessing

import numpy as np
import pytest
import torch
from PIL import Image

import lookonce
from tests.clips import assert_boxes_show_scene, scene


@pytest.fixture(scope="module")
def detector(model, device):
    return lookonce.Detector(model, device=device)


def assert_finds_scene(found, index=0, size=(320, 192)):
    assert_boxes_show_scene(list(zip(found.labels, found.boxes.tolist(), strict=True)), index, size)


@pytest.mark.parametrize(
    "form",
    [
        lambda rgb: rgb,
        lambda rgb: rgb / 255,
        lambda rgb: rgb.transpose(2, 0, 1),
        lambda rgb: rgb[..., ::-1].copy()[..., ::-1],
        lambda rgb: np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)]),
        torch.from_numpy,
        lambda rgb: (torch.from_numpy(rgb).permute(2, 0, 1) / 255).bfloat16().requires_grad_(),
        Image.fromarray,
    ],
)
def test_every_form_of_picture(detector, form):
    found = detector(form(scene()))
    assert_finds_scene(found)
    assert (len(found), sorted(found.class_ids), found.scores[0] >= found.scores[1]) == (2, [0, 2], True)


def test_a_list_of_mixed_sizes_and_kinds_longer_than_a_batch(detector, tmp_path):
    sizes = [(320, 192), (640, 640), (1283, 721)] * 25
    pictures = [scene(index, *size) for index, size in enumerate(sizes)]
    Image.fromarray(pictures[0]).save(tmp_path / "a.png")
    *found, grey = detector([tmp_path / "a.png", *pictures[1:], np.zeros((1, 900), np.uint8)])
    for index, (each, size) in enumerate(zip(found, sizes, strict=True)):
        assert_finds_scene(each, index, size)
    assert (grey.boxes.shape, grey.labels, detector([])) == ((0, 4), [], [])


def test_stretch_and_letterbox_both_map_back_and_boxes_are_clipped(model):
    assert_finds_scene(lookonce.Detector(model, resize="stretch")(scene(0, 320, 280)), size=(320, 280))
    everything = lookonce.Detector(model, threshold=0)(scene(0, 200, 400)).boxes
    assert (everything.min(axis=0)[:2].tolist(), everything.max(axis=0)[2:].tolist()) == ([0, 0], [200, 400])
    assert (everything[:, 2:] > everything[:, :2]).all()


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (np.zeros((3, 50, 3), np.uint8), r"layout of \[3, 50, 3\] is ambiguous"),
        (np.zeros((50, 50, 2), np.uint8), "layout"),
        (np.zeros((2, 50, 50, 3), np.uint8), "pass a batch as a list"),
        (np.zeros((0, 50, 3), np.uint8), r"got \[0, 50, 3\]"),
        (scene().astype(float), "range 0 to 255 is ambiguous"),
        (scene() / 127.5 - 1, "range -1 to 1 is ambiguous"),
        (np.full((9, 9), np.nan), "range nan"),
        (scene().astype(np.int64), "dtype int64 is ambiguous"),
        (Image.new("I", (9, 9), 200), "dtype int32 is ambiguous"),
        (Image.new("RGB", (0, 0)), "no pixels"),
        ("nope.jpg", "nope.jpg cannot be read: No such file"),
        (None, "got NoneType"),
    ],
)
def test_an_ambiguous_picture_is_refused_by_name(detector, picture, message):
    with pytest.raises(lookonce.LookonceError, match=message):
        detector(picture)


def test_a_misspelt_setting_is_refused(model):
    with pytest.raises(ValueError, match="did you mean 'threshold'"):
        lookonce.Detector(model, treshold=0.5)


def test_labels_as_a_list_and_a_torch_device(model):
    assert sorted(lookonce.Detector(model, labels=["r", "g", "b"], device=torch.device("cpu"))(scene()).labels) == [
        "b",
        "r",
    ]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_it_works_in_a_forked_child(model):
    detector = lookonce.Detector(model, device="cpu")
    detector([scene()] * 8)

    def child():
        torch.set_num_threads(1)  # as torch itself needs after a fork, and its DataLoader does
        assert_finds_scene(detector([scene()] * 8)[7])

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
