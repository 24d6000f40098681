"""Our model file, and the way to and from Darknet's."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from lookonce.config import ModelConfig
from lookonce.errors import UsageError
from lookonce.models import darknet_format, own_format
from lookonce.models.loading import convert, load_model
from lookonce.models.zoo import BUNDLED, BUNDLED_FILE, OFFICIAL
from tests.commands import lookonce, refusal
from tests.darknet_files import seeded_model
from tests.networks import MOBILE, ODD_LAYERS, SMALL_V1


def load(path):
    return load_model(ModelConfig(name=path))


@pytest.mark.parametrize("writer", [own_format, darknet_format], ids=["own", "darknet"])
@pytest.mark.parametrize("cfg", [ODD_LAYERS, MOBILE, SMALL_V1, OFFICIAL["yolov2-tiny"].cfg], ids=range(4))
def test_a_model_comes_back_whole(tmp_path, writer, cfg):
    model = seeded_model(cfg)
    labels = ("größe #1, 猫", *model.labels[1:])
    model = replace(
        model, labels=labels, threshold=0.35, trim=cfg == MOBILE, resize="stretch" if cfg == ODD_LAYERS else "letterbox"
    )
    writer.write_model(model, tmp_path / f"m{writer.SUFFIX}")
    back = load(tmp_path / f"m{writer.SUFFIX}")
    assert replace(back, weights={}) == replace(model, weights={})
    assert back.digest() == model.digest()


def test_detections_are_the_same_both_ways(tmp_path, model, clip):
    lookonce("convert", model, tmp_path / "own.safetensors", "--resize", "stretch", "--threshold", 0.5)
    lookonce("convert", tmp_path / "own.safetensors", tmp_path / "back.weights")
    expected = lookonce("detect", clip, "--model", model, "--resize", "stretch", "--threshold", 0.5).stdout
    assert '"label":"red"' in expected
    for name in ("own.safetensors", "back.weights"):
        assert lookonce("detect", clip, "--model", tmp_path / name).stdout == expected


def test_the_bundled_model_converts_to_the_byte_and_loses_only_its_calibration_to_darknet(tmp_path, caplog):
    convert(ModelConfig(name=BUNDLED), tmp_path / "same.safetensors", half=True)
    assert (tmp_path / "same.safetensors").read_bytes() == BUNDLED_FILE.read_bytes()
    convert(ModelConfig(name=BUNDLED), tmp_path / "m.weights")
    assert "no place for the int8 calibration" in caplog.text
    convert(ModelConfig(name=tmp_path / "m.weights"), tmp_path / "m.safetensors")
    own_format.write_model(replace(load(BUNDLED), calibration=None), tmp_path / "plain.safetensors")
    assert (tmp_path / "m.safetensors").read_bytes() == (tmp_path / "plain.safetensors").read_bytes()
    assert load(tmp_path / "m.safetensors").digest() != load(BUNDLED).digest()


def test_opencv_reads_the_darknet_files_that_we_write(tmp_path):
    cv2 = pytest.importorskip("cv2")
    from tests.networks import error, noise, plain_output

    model = seeded_model(
        MOBILE.replace("relu6", "leaky").replace("[shortcut]\nfrom=-2", "[shortcut]\nfrom=-2\n[upsample]")
    )
    darknet_format.write_model(model, tmp_path / "m.weights")
    outside, pixels = cv2.dnn.readNetFromDarknet(str(tmp_path / "m.cfg"), str(tmp_path / "m.weights")), noise(model, 1)
    outside.setInput((pixels.permute(0, 3, 1, 2) / 255).contiguous().numpy())
    output = plain_output(model, pixels)
    assert error(output.new_tensor(outside.forward("conv_8")), output) < 2e-3


def test_half_rounds_only_the_kernels_that_fit(tmp_path):
    model = seeded_model(MOBILE)
    model.weights["0.kernel"] *= 1e7
    own_format.write_model(model, tmp_path / "m.safetensors", half=True)
    short = {name for name, array in load_file(tmp_path / "m.safetensors").items() if array.dtype == np.float16}
    assert short == {"1.kernel", "3.kernel", "5.kernel", "7.kernel"}


def test_nothing_is_overwritten_or_written_so_that_it_reads_back_wrong(tmp_path, model):
    (tmp_path / "m.cfg").write_text("mine")
    assert "m.cfg already exists" in refusal("convert", model, tmp_path / "m.weights")
    assert "must end in .safetensors" in refusal("convert", model, tmp_path / "m.onnx")
    with pytest.raises(UsageError, match="cannot hold the label '#1'"):
        convert(ModelConfig(name=model, labels=("#1", "b", "c")), tmp_path / "n.weights")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("arrays", "description", "message"),
    [
        ({}, None, "is no lookonce model"),
        ({}, {"format": 3, "labels": 7}, "format 3, which needs a newer lookonce"),
        ({}, {"format": 2}, "arrays are not those of its network"),
        ({}, {"threshold": 7}, "damaged description"),
        ({}, {"labels": ["one"]}, "has 1 labels, but the model has 3"),
        ({"0.bias": np.zeros(3, np.float32)}, {}, "arrays are not those of its network"),
        ({"0.bias": np.full(16, np.nan, np.float32)}, {}, "impossible values"),
    ],
)
def test_a_bad_model_file_is_refused(tmp_path, arrays, description, message):
    path = tmp_path / "m.safetensors"
    own_format.write_model(seeded_model(MOBILE), path)
    with safe_open(path, "numpy") as file:
        about = json.loads(file.metadata()["lookonce"])
    metadata = None if description is None else {"lookonce": json.dumps(about | description)}
    save_file(load_file(path) | arrays, tmp_path / "bad.safetensors", metadata)
    with pytest.raises(UsageError, match=message):
        load(tmp_path / "bad.safetensors")


@pytest.mark.parametrize(("content", "message"), [(None, "incomplete or damaged"), (b"<html>", "is an HTML page")])
def test_a_failed_download_is_named(tmp_path, content, message):
    (tmp_path / "m.safetensors").write_bytes(content or BUNDLED_FILE.read_bytes()[:100_000])
    with pytest.raises(UsageError, match=message):
        load(tmp_path / "m.safetensors")
