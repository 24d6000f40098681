import shutil
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lookonce.config import ModelConfig
from lookonce.errors import UsageError
from lookonce.models.cfg import parse_cfg
from lookonce.models.loading import load_model
from lookonce.models.network import Network
from lookonce.models.weights import read_weights
from tests.darknet_files import MARKER_CFG, MARKER_LABELS, seeded_weights, write_model
from tests.test_network import ODD_LAYERS


@pytest.fixture
def weights(model, tmp_path):
    """A copy of the marker model, to spoil."""
    shutil.copytree(model.parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / model.name


def load(path, **settings):
    return load_model(ModelConfig(name=path, **settings))


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", " # a note\n"),
        lambda text: "# a note\n\n" + text.replace("\n", "  \n\n\t") + "\n\n",
    ],
)
def test_cfg_and_labels_read_the_same_however_they_were_saved(model, weights, respell):
    for path in (weights.with_suffix(".cfg"), weights.with_suffix(".names")):
        path.write_bytes(respell(path.read_text()).encode())
    assert (load(weights).digest(), load(weights).labels) == (load(model).digest(), MARKER_LABELS)


def test_cfg_rules():
    written = MARKER_CFG.replace("size=14", "; note\nsize = 14 # note\nsize=3").replace("13,13", "13, 13,")
    assert parse_cfg(written, "cfg") == parse_cfg(MARKER_CFG, "cfg")
    layer = parse_cfg(ODD_LAYERS, "cfg").layers[2]
    assert (layer.padding, layer.activation) == (1, "logistic")


@pytest.mark.parametrize("version", [(0, 1), (0, 2), (1, 0)])
def test_both_weights_headers(tmp_path, version):
    written = seeded_weights(MARKER_CFG)
    read = load(write_model(tmp_path / "a.weights", MARKER_CFG, written, version)).weights
    assert all(np.array_equal(read[name], written[name]) for name in written)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[region]", "[yolo]", r"line 18: \[yolo\] is the head of YOLOv3"),
        ("[region]", "[shortcut]\nfrom=-2\n[region]", r"line 18: \[shortcut\] adds outputs of different sizes"),
        ("[region]", "[avgpool]\n[region]", r"line 18: \[avgpool\] is not a supported layer"),
        ("num=1", "num=1\ntree=9k.tree", "line 22: .*tree="),
        ("num=1", "num=1\nmap=coco.map", "line 22: .*map="),
        ("num=1", "num=1\nbackground=1", "line 22: .*background=1 is not supported"),
        ("softmax=1", "", "softmax=0 is not supported"),
        ("stride=2", "strid=2", "line 9: .*'strid'; did you mean stride"),
        ("width", "widht", "line 2: .*'widht' a misspelling"),
        ("width", "WIDTH", "line 2: .*'WIDTH' a misspelling"),
        ("classes=3", "clases=3", "line 20: .*'clases'; did you mean classes"),
        ("stride=2", "stride=2\ndilation=2", "unsupported key 'dilation'"),
        ("relu", "mish", "activation=mish is not one of"),
        ("stride=2", "stride=0", "stride=0 must be 1 to"),
        ("stride=2", "stride=two", "stride=two is not a whole number"),
        ("classes=3", "classes=4", "needs filters=9 in the layer before it, which has 8"),
        ("13,13", "13,nan", "anchors must be 2 positive numbers"),
        ("[region]", "[route]\nlayers=-9\n[region]", "must name earlier layers"),
        ("[region]", "[max]\nstride=2\n[route]\nlayers=-1,-2\n[region]", "different sizes"),
        ("width=128", "width=99999", "width=99999 must be 1 to 8192"),
        ("128\nheight=128\nchannels=3", "8192\nheight=8192\n[conv]\nfilters=60000", "over the limit"),
        ("[region]", "[dropout]\n" * 1000 + "[region]", "past the limit of 1000"),
        ("[net]", "<!DOCTYPE html>", "line 1: expected a Darknet"),
        (MARKER_CFG, "", "must start with"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_cfg_is_refused_by_name_and_line(old, new, message):
    with pytest.raises(UsageError, match=message):
        parse_cfg(MARKER_CFG.replace(old, new), "cfg")


@pytest.mark.parametrize(
    ("suffix", "spoil", "message"),
    [
        (".weights", lambda data: data[:-4], "has 7,212 bytes, but its network needs 7,216"),
        (".weights", lambda data: data + b"\0\0\0\0", "has 7,220 bytes"),
        (".weights", lambda data: b"", "has 0 bytes"),
        (".weights", lambda data: b"\n<!DOCTYPE html><html>", "is an HTML page"),
        (".weights", lambda data: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (".weights", lambda data: data[:-4] + b"\xff" * 4, "kernel of layer 1 holds impossible values"),
        (".names", lambda data: data + b"\nyellow", "has 4 labels, but the model has 3 classes"),
        (".names", lambda data: data.decode().encode("utf-16"), "not UTF-8"),
        (".cfg", lambda data: data + b"#" * 2**20, "over the limit of 1 MB"),
    ],
)
def test_a_bad_file_gets_its_cause(weights, suffix, spoil, message):
    path = weights.with_suffix(suffix)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(UsageError, match=message):
        load(weights)


def test_labels_are_never_guessed(tmp_path):
    cfg = MARKER_CFG.replace("classes=3", "classes=20").replace("filters=8", "filters=25")
    path = write_model(tmp_path / "voc.weights", cfg, seeded_weights(cfg))
    assert load(path).labels[14] == "14"
    assert load(path, labels="voc").labels[14] == "person"


def test_the_cfg_is_the_one_beside_the_weights_unless_named(weights):
    other = weights.with_suffix(".cfg").rename(weights.with_name("other.cfg"))
    with pytest.raises(UsageError, match=r"no markers\.cfg beside it"):
        load(weights)
    assert load(weights, cfg=other).labels == MARKER_LABELS


VALUES = ["", "0", "1", "2", "3", "-1", "-2,-3", "7", "1e3", "nan", "9" * 5000, "²", "[", "=", "leaky"]
LINES = ["[net]", "[conv]", "[max]", "[route]", "[reorg]", "[region]", "[]", *ODD_LAYERS.split("\n")]


@settings(max_examples=600)
@given(st.lists(st.tuples(st.integers(0, 99), st.sampled_from(VALUES) | st.sampled_from(LINES)), max_size=4))
def test_a_mangled_cfg_is_refused_or_builds_the_shapes_it_promises(edits):
    lines = ODD_LAYERS.split("\n")
    for at, edit in edits:
        at %= len(lines)
        lines[at] = f"{lines[at].partition('=')[0]}={edit}" if edit in VALUES else f"{edit}\n{lines[at]}"
    cfg = "\n".join(lines)
    try:
        architecture = parse_cfg(cfg, "cfg")
    except UsageError as error:
        assert len(str(error)) < 200  # noqa: PT017 (either outcome is allowed)
    else:
        weights = {name: np.ones(shape, np.float32) for name, shape in architecture.parameter_shapes().items()}
        assert (
            Network(architecture, weights)(torch.zeros(1, *architecture.shapes[0])).shape[1:] == architecture.shapes[-1]
        )


@given(st.binary(max_size=24), st.integers(-8, 8))
def test_mangled_weights_are_refused_or_finite(tmp_path_factory, start, extra):
    architecture = parse_cfg(MARKER_CFG, "cfg")
    path = tmp_path_factory.getbasetemp() / "mangled.weights"
    path.write_bytes(start.ljust(20 + 4 * architecture.parameter_count + extra, b"\0"))
    with suppress(UsageError):
        assert all(np.isfinite(array).all() for array in read_weights(path, architecture).values())
        assert extra in (0, -4)
