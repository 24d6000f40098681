from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.numpy import save_file

from lookonce.config import TrainConfig
from lookonce.errors import UsageError
from lookonce.models.cfg import parse_cfg
from lookonce.models.network import Network
from lookonce.placement import Canvas
from lookonce.training import feed, scenes
from lookonce.training.anchors import fit_anchors
from lookonce.training.backbones import read_backbone
from lookonce.training.datasets import read_dataset
from lookonce.training.start import start_from
from lookonce.training.store import PictureStore
from lookonce.training.trainable import TrainableNetwork
from lookonce.yolo import decode_region
from tests.darknet_files import seeded_model
from tests.labelled import COLOURS, write_pictures
from tests.networks import MOBILE, ODD_LAYERS, SMALL_V1, error, noise, plain_output


def test_anchors_find_the_clusters():
    centres, random = np.array([(1, 2.5), (4, 3), (12, 10)]), np.random.default_rng(0)
    sizes = centres.repeat([300, 100, 50], axis=0) * random.uniform(0.85, 1.15, (450, 2))
    np.testing.assert_allclose(fit_anchors(sizes, 3), centres, rtol=0.05)
    assert fit_anchors(np.array([(2.0, 3.0)]), 2) == ((2, 3), (2, 3))


@pytest.mark.parametrize("canvas", [Canvas(128, 128, "letterbox", 32), Canvas(128, 96, "stretch")], ids=str)
def test_augmented_boxes_lie_on_their_objects_and_cover_them_all(tmp_path, monkeypatch, device, canvas):
    monkeypatch.setattr(feed, "random_colours", lambda *_: None)
    monkeypatch.setattr(scenes, "_BLEND_SHARE", 0)
    write_pictures(range(9), tmp_path, tmp_path, ".xml")
    batches = feed.Feed(*(data := read_dataset(tmp_path)), canvas, TrainConfig(data="", output="", batch_size=8))
    store = PictureStore(data.examples, batches.store_canvas, torch.device(device), tmp_path, lambda *_: None)
    sizes, judged = set(), 0
    for step in range(0, batches.steps, 2):
        images, truth = batches.batch(step, store)
        images, (height, width) = images.cpu().permute(0, 2, 3, 1) * 255, images.shape[2:]
        unexplained = images.amax(3) - images.amin(3) > 120
        for image, box, class_id, _ in zip(*(column.tolist() for column in truth), strict=True):
            x1, y1, x2, y2 = np.round(np.multiply(box, [width, height] * 2)).astype(int)
            unexplained[image, max(0, y1 - 1) : y2 + 1, max(0, x1 - 1) : x2 + 1] = False
            inside = images[image, y1 + 2 : max(0, y2 - 2), x1 + 2 : max(0, x2 - 2)]
            assert ((inside - torch.tensor(list(COLOURS.values())[class_id])).abs() < 40).all()
            judged += inside.numel() > 0
        assert not unexplained.any()
        sizes.add((width, height))
    assert judged > 150
    assert sizes == {(128, 96)} if canvas.resize == "stretch" else len(sizes) > 1


def test_a_blended_scene_has_the_objects_of_both(tmp_path):
    write_pictures(range(3), tmp_path, tmp_path, ".xml")
    maker = scenes.SceneMaker(*read_dataset(tmp_path), Canvas(64, 64, "stretch"), augment=False)
    plan = maker.plan(np.arange(3), (64, 64), np.random.default_rng(0), mosaics=False)
    truth = maker.truth(plan._replace(blended=np.array([True, False, False])))
    assert [truth.class_ids[truth.images == image].tolist() for image in range(3)] == [[0, 1, 2, 0], [1, 2], [2, 0]]


@pytest.mark.parametrize("cfg", [ODD_LAYERS, MOBILE, SMALL_V1], ids=["odd", "mobile", "v1"])
def test_the_network_that_learns_is_the_one_that_runs(cfg):
    model = seeded_model(cfg)
    network, pixels = TrainableNetwork(model.architecture, model.weights, frozen=0).eval(), noise(model, 2)
    assert error(network(pixels.permute(0, 3, 1, 2) / 255).detach(), plain_output(model, pixels)) < 1e-4
    np.testing.assert_equal(network.weights(), model.weights)


def test_a_new_head_keeps_the_rows_of_classes_that_stay():
    base = replace(seeded_model(MOBILE), labels=("cat", "dog", "hen"))
    start = start_from(base, ("hen", "owl"), replace(base.architecture.head, classes=2), {}, seed=0)
    pixels = noise(base, 1)
    old, new = (plain_output(model, pixels).unflatten(1, (2, -1)) for model in (base, start.model))
    torch.testing.assert_close(new[:, :, :6], old[:, :, [0, 1, 2, 3, 4, 7]], atol=1e-5, rtol=0)
    assert start.pretrained == {0, 1, 3, 5}


def test_new_anchors_start_with_the_boxes_of_the_nearest_old_ones():
    base = seeded_model(MOBILE)
    start = start_from(base, base.labels, replace(base.architecture.head, anchors=((3, 3), (1.2, 0.7))), {}, seed=0)
    old, new = (
        decode_region(plain_output(model, noise(base, 1)), torch.tensor(model.architecture.head.anchors)).boxes
        for model in (base, start.model)
    )
    torch.testing.assert_close(new.view(-1, 2, 4).flip(1), old.view(-1, 2, 4), atol=1e-4, rtol=1e-4)


def test_a_timm_backbone_computes_what_it_did_on_normalised_input(tmp_path):
    steps = [  # timm's names, then filters, size and groups
        ("conv_stem", "bn1", 4, 3, 1),
        ("blocks.0.0.conv_dw", "blocks.0.0.bn1", 4, 3, 4),
        ("blocks.0.0.conv_pw", "blocks.0.0.bn2", 2, 1, 1),
        ("blocks.1.0.conv_pw", "blocks.1.0.bn1", 8, 1, 1),
        ("blocks.1.0.conv_dw", "blocks.1.0.bn2", 8, 3, 8),
        ("blocks.1.0.conv_pwl", "blocks.1.0.bn3", 3, 1, 1),
        ("conv_head", "bn2", 6, 1, 1),
    ]
    torch.manual_seed(0)
    image, arrays, cfg = torch.rand(1, 3, 9, 9), {}, "[net]\nwidth=9\nheight=9\n"
    x = (image - torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)) / torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
    for conv, norm, filters, size, groups in steps:
        kernel = arrays[f"{conv}.weight"] = torch.randn(filters, x.shape[1] // groups, size, size)
        parts = {
            f"{norm}.{part}": torch.rand(filters) + 0.5 for part in ("running_mean", "running_var", "weight", "bias")
        }
        x, arrays = F.batch_norm(F.conv2d(x, kernel, groups=groups), *parts.values()), arrays | parts
        cfg += f"[conv]\nfilters={filters}\nsize={size}\ngroups={groups}\nbatch_normalize=1\nactivation=linear\n"
    path = tmp_path / "timm.safetensors"
    save_file({name: array.numpy() for name, array in arrays.items()}, path)
    architecture = parse_cfg(cfg + "[region]\nanchors=1,1\nclasses=1\nsoftmax=1", "cfg")
    assert error(Network(architecture, read_backbone(path, architecture))(image), x) < 1e-4
    with pytest.raises(UsageError, match="does not fit the network: its conv_stem is"):
        read_backbone(path, seeded_model(MOBILE).architecture)
