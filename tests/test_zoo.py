import hashlib
from dataclasses import replace

import pytest

from lookonce.errors import UsageError
from lookonce.models import zoo
from lookonce.models.cfg import parse_cfg
from lookonce.models.labels import LABEL_SETS
from tests.commands import json_lines, lookonce
from tests.darknet_files import seeded_weights, write_model
from tests.servers import file_handler, serving

NAME = "yolov2-tiny"
FLOATS = {"yolov2": 50_983_561, "yolov2-voc": 50_676_061, "yolov2-tiny": 11_237_145, "yolov2-tiny-voc": 15_867_885}


@pytest.mark.parametrize("name", FLOATS)
def test_each_description_has_the_official_number_of_weights(name):
    assert zoo.OFFICIAL[name].architecture.parameter_count == FLOATS[name]


@pytest.mark.parametrize("name", FLOATS)
def test_each_description_is_the_network_of_debians_cfg(darknet_data, name):
    model = zoo.OFFICIAL[name]
    assert model.architecture == parse_cfg((darknet_data / "cfg" / f"{name}.cfg").read_text(), name)
    assert list(LABEL_SETS[model.labels]) == (darknet_data / "data" / f"{model.labels}.names").read_text().splitlines()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A local server in place of the authors' site and of the model's mirror, which has the right file."""
    for folder in ("authors", "mirror"):
        (tmp_path / folder).mkdir()
    model, requests = zoo.OFFICIAL[NAME], []
    content = write_model(tmp_path / "mirror" / f"{NAME}.weights", model.cfg, seeded_weights(model.cfg)).read_bytes()
    with serving(file_handler(tmp_path, requests)) as host:
        checksum = "sha256:" + hashlib.sha256(content).hexdigest()
        monkeypatch.setattr(zoo, "_AUTHORS_SITE", f"http://{host}/authors")
        monkeypatch.setitem(zoo.OFFICIAL, NAME, replace(model, checksum=checksum, mirrors=(f"http://{host}/mirror",)))
        yield content, requests


def test_weights_are_verified_downloaded_once_and_mended_if_the_cache_rots(tmp_path, site):
    content, requests = site
    (tmp_path / "authors" / f"{NAME}.weights").write_text("<html>Moved</html>")
    cached = zoo.fetch_weights(NAME)
    assert cached.read_bytes() == content
    assert zoo.fetch_weights(NAME) == cached
    assert requests == [f"/authors/{NAME}.weights", f"/mirror/{NAME}.weights"]

    cached.write_bytes(content[:-1] + b"x")
    assert zoo.fetch_weights(NAME).read_bytes() == content


def test_wrong_weights_are_never_cached(tmp_path, site, own_folders):
    content, _ = site
    (tmp_path / "mirror" / f"{NAME}.weights").write_bytes(content[:-1] + b"x")
    with pytest.raises(UsageError, match=r"answered 404; .* wrong checksum\. If you have the file, put it at"):
        zoo.fetch_weights(NAME)
    assert not list((own_folders / "cache" / "lookonce").iterdir())


def test_a_model_with_no_checksum_is_checked_by_size_and_runs_by_name(tmp_path, clip, monkeypatch):
    cfg, path = zoo.OFFICIAL["yolov2-voc"].cfg, tmp_path / "yolov2-voc.weights"
    command = ("detect", clip, "--model", "yolov2-voc", "--fps", 0.1, "--threshold", 0.05)
    with serving(file_handler(tmp_path)) as host:
        monkeypatch.setenv("LOOKONCE_MODEL_MIRROR", f"http://{host}")
        path.write_text("<html>Moved</html>")
        assert "wrong size" in lookonce(*command, status=2).stderr
        write_model(path, cfg, seeded_weights(cfg))
        first = lookonce(*command).stdout
    assert lookonce(*command).stdout == first  # with the server gone
    labels = {found["label"] for found in json_lines(first)[0]["detections"]}
    assert labels
    assert labels <= set(LABEL_SETS["voc"])
