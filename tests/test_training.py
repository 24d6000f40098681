"""`lookonce train` as a user runs it, on small networks and coloured rectangles."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from lookonce.config import ModelConfig, TrainConfig
from lookonce.errors import UsageError
from lookonce.models.own_format import read_model
from lookonce.training.trainer import train
from tests import reference
from tests.commands import Background, json_lines, lookonce, refusal
from tests.darknet_files import seeded_weights, write_model
from tests.labelled import COLOURS, picture, write_pictures, write_voc
from tests.networks import SMALL_V1
from tests.servers import wait_until

BLOCK = "[conv]\nfilters={}\nsize=3\nstride={}\npad=1\nactivation=leaky\nbatch_normalize=1\n"
SMALL_V2 = (
    "[net]\nwidth=64\nheight=64\n"
    + "".join(BLOCK.format(*sizes) for sizes in [(8, 2), (16, 2), (32, 2), (32, 1), (32, 1)])
    + "[conv]\nfilters=12\nactivation=linear\n[region]\nanchors=9,9,9,9\nnum=2\nclasses=1\nsoftmax=1"
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_voc(tmp_path_factory.mktemp("data"), trainval=range(110), test=range(110, 130))
    (folder / "v2.cfg").write_text(SMALL_V2)
    return folder


def trained(data, output, model, device="cpu", **settings):
    config = TrainConfig(data=data, output=output, **settings)
    return train(config, ModelConfig(name=model, device=device), lambda *_: None, lambda: False)


def test_a_small_yolov1_learns_a_few_pictures_and_detect_finds_the_objects(tmp_path):
    write_pictures(range(6), tmp_path / "data", tmp_path / "data", ".txt")
    (tmp_path / "data/colours.names").write_text("\n".join(COLOURS))
    (tmp_path / "v1.cfg").write_text(
        SMALL_V1.replace("128\nactivation=leaky\nbatch_normalize=1", "128\nactivation=leaky")
    )
    settings = (
        "--epochs",
        400,
        "--batch-size",
        6,
        "--no-augment",
        "--output",
        tmp_path / "v1.safetensors",
    )
    lookonce("train", "--data", tmp_path / "data", "--model", tmp_path / "v1.cfg", *settings)
    events = json_lines(lookonce("detect", tmp_path / "data", "--model", tmp_path / "v1.safetensors").stdout)
    frames = [event for event in events if event["type"] == "frame"]
    for seed, frame in zip(range(6), frames, strict=True):
        found = sorted(frame["detections"], key=lambda each: each["box"])
        for each, (label, box) in zip(found, picture(seed)[1], strict=True):
            assert each["label"] == label
            assert reference.iou(each["box"], box) > 0.7


def test_yolov2_learns_from_scratch_and_scores_well_on_other_pictures(data, tmp_path):
    output = tmp_path / "colours.safetensors"
    result = lookonce(
        "train", "--data", data, "--model", data / "v2.cfg", "--output", output, "--epochs", 70, "--learning-rate", 0.01
    )
    assert "99 pictures to train on and 11 to validate on" in result.stderr
    model = read_model(output)
    assert (model.labels, model.trim) == (tuple(COLOURS), True)
    assert f"at threshold {model.threshold:g}" in result.stdout
    assert all(0.5 < side < 4 for anchor in model.architecture.head.anchors for side in anchor)
    assert json.loads(lookonce("eval", "--data", data, "--model", output, "--json").stdout)["map_11_point"] > 0.85
    assert list(tmp_path.iterdir()) == [output]
    assert "already exists" in refusal("train", "--data", data, "--output", output)

    # Darknet labels whose classes are in another order than the model's
    for split, seeds in (("train", range(8)), ("val", range(8, 20))):
        write_pictures(seeds, tmp_path / "other" / split, tmp_path / "other" / split, ".txt")
    for path in tmp_path.glob("other/*/*.txt"):
        path.write_text("".join(f"{2 - int(line[0])}{line[1:]}" for line in path.read_text().splitlines(keepends=True)))
    (names := tmp_path / "reversed.names").write_text("\n".join(reversed(COLOURS)))
    scores = lookonce("eval", "--data", tmp_path / "other", "--model", output, "--labels", names, "--json").stdout
    assert json.loads(scores)["map_11_point"] > 0.85
    names.rename(tmp_path / "other/classes.txt")
    assert (
        trained(tmp_path / "other", tmp_path / "m.safetensors", output, val_split="val", epochs=1)[1].map_11_point
        > 0.85
    )


def test_a_killed_and_a_stopped_run_resume_to_the_same_file(data, tmp_path):
    whole, broken, checkpoint = (tmp_path / name for name in ("whole.safetensors", "b.safetensors", "b.checkpoint"))
    command = "train", "--data", data, "--model", data / "v2.cfg", "--device", "cpu", "--epochs", 30, "--output"
    lookonce(*command, whole)

    eager_to_save = "from lookonce.training import loop; loop.CHECKPOINT_SECONDS = 0; import lookonce_workers.__main__"
    with subprocess.Popen([sys.executable, "-c", eager_to_save, *map(str, (*command, broken))]) as killed:
        wait_until(checkpoint.exists)
        killed.kill()
    with Background(*command, broken) as stopped:
        wait_until(lambda: "Training on" in stopped.stderr)
        stopped.process.send_signal(signal.SIGINT)
        stopped.finish(status=3)
        assert "from step 0" not in stopped.stderr
    assert "seed was 0, and is now 1" in lookonce(*command, broken, "--seed", 1, status=2).stderr
    lookonce(*command, broken)
    assert broken.read_bytes() == whole.read_bytes()


def test_the_bundled_model_is_fine_tuned_to_new_classes(data, tmp_path, device):
    _, scores = trained(
        data, tmp_path / "m.safetensors", "lookonce-voc", device, size=96, epochs=6, freeze=17, batch_size=8
    )
    assert set(scores.classes) == set(COLOURS)
    assert scores.map_11_point > 0.5


def test_a_darknet_backbone_is_kept_where_frozen(data, tmp_path, device):
    backbone = {name: array for name, array in seeded_weights(SMALL_V2).items() if name[0] in "012"}
    path = write_model(tmp_path / "small.conv.3", "", backbone)
    model, _ = trained(data, tmp_path / "m.safetensors", data / "v2.cfg", device, backbone=path, freeze=2, epochs=1)
    for name, array in backbone.items():
        assert np.array_equal(model.weights[name], array) == (name[0] != "2")
    with pytest.raises(UsageError, match="would keep layer 3 at random values"):
        trained(data, tmp_path / "n.safetensors", data / "v2.cfg", backbone=path, freeze=4)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(UsageError, match="no layer of the network ends there"):
        trained(data, tmp_path / "n.safetensors", data / "v2.cfg", backbone=path)


def test_a_damaged_picture_is_named_before_training(data, tmp_path):
    write_pictures(range(3), tmp_path, tmp_path, ".xml")
    (tmp_path / "p.001.png").write_bytes((tmp_path / "p.001.png").read_bytes()[:3000])
    with pytest.raises(UsageError, match=r"p\.001\.png cannot be decoded"):
        trained(tmp_path, tmp_path / "m.safetensors", data / "v2.cfg")


def test_divergence_is_an_error_and_leaves_no_file(data, tmp_path):
    with pytest.raises(UsageError, match="diverged"):
        trained(data, tmp_path / "m.safetensors", data / "v2.cfg", learning_rate=1e30, epochs=2)
    assert not list(tmp_path.iterdir())
