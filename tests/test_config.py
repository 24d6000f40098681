import re
import tomllib
from pathlib import Path

import pytest

from lookonce.config import Config, MetricsConfig, ModelConfig, RayConfig, RedisConfig, SourceConfig
from lookonce.config_file import load_config
from lookonce.errors import UsageError
from lookonce.sources import resolve_sources

EXAMPLE = Path(__file__).parents[1] / "config.toml"


def load(folder, text, **overrides):
    (folder / "job.toml").write_bytes(text.encode())
    return load_config(folder / "job.toml", overrides)


def test_the_example_runs_as_it_is_and_documents_every_key():
    assert len(resolve_sources(load_config(EXAMPLE))) == 1
    uncommented = tomllib.loads(re.sub(r"^# (\w+ = |\[)", r"\1", EXAMPLE.read_text(), flags=re.M))
    Config.model_validate(uncommented)
    assert set(uncommented) == set(Config.model_fields)
    for table, kind in {"model": ModelConfig, "redis": RedisConfig, "ray": RayConfig, "metrics": MetricsConfig}.items():
        assert set(uncommented[table]) == set(kind.model_fields)
    assert {key for source in uncommented["sources"].values() for key in source} == set(SourceConfig.model_fields)


def test_paths_are_relative_to_the_file_and_secrets_come_from_the_environment(tmp_path, monkeypatch):
    folder = tmp_path / "[odd] folder"
    folder.mkdir()
    (folder / "a.mp4").touch()
    monkeypatch.setenv("KEY", 'se"cret')
    text = '\ufeff[model]\nname="m.weights"\nlabels="voc"\n[redis]\nretain="2m"\n[sources.all]\nurl="*.mp4"\nfps=2\n'
    config = load(folder, (text + '[sources.gate]\nurl="rtsp://me:${KEY}@cam.example/"').replace("\n", "\r\n"))
    assert (config.model.name, config.model.labels, config.redis.retain) == (str(folder / "m.weights"), "voc", 120)
    assert [(source.name, source.location, source.fps) for source in resolve_sources(config)] == [
        ("all/a.mp4", str(folder / "a.mp4"), 2),
        ("gate", "rtsp://me:se%22cret@cam.example/", None),
    ]
    assert "cret" not in repr(config)


def test_sources_and_a_model_on_the_command_line_replace_the_files(tmp_path):
    text = '[model]\nname="a.weights"\ncfg="x.cfg"\nthreshold=0.5\n[sources.gate]\nurl="${UNSET_SECRET}"'
    config = load(tmp_path, text, sources=["b.mp4"], **{"model.name": "b.weights"})
    assert (config.sources, config.model) == (["b.mp4"], ModelConfig(name="b.weights", threshold=0.5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model]\ntreshold=0.4", "model: unknown key 'treshold'; did you mean 'threshold'?"),
        ("[modle]", "unknown key 'modle'; did you mean 'model'?"),
        ("[sources.a]\nurl='rtsp://me:secret@x'\nzzz=1", "sources.a: unknown key 'zzz'; the keys are url, fps, live"),
        ("[sources.a]\nurl=''", "sources.a.url: "),
        ("[sources.a]\nfps=1", "sources.a.url: Field required"),
        ("[sources]\na='rtsp://me:secret@x'", "sources.a: should be a"),
        ("[sources.'a b']\nurl='x'", "'a b' is not a valid name"),
        ("sources=['a.mp4']", "one [sources.NAME] table"),
        ("job='{a}'", "'{a}' is not a valid name"),
        ("fps=0", "fps: should be greater than 0, not 0"),
        ("[model]\nthreshold=25", "model.threshold: should be less than or equal to 1, not 25"),
        ("[model]\nthreshold=nan", "model.threshold"),
        ("[model]\nthreshold=true", "model.threshold"),
        ("[model]\ndevice='gpu'", "auto, cpu or cuda"),
        ("[redis]\nretain='soon'", "'soon' is not a duration"),
        ("[redis]\nurl='${UNSET_SECRET}'", "${UNSET_SECRET}, which is not set"),
        ("[model\n", "is not valid TOML"),
    ],
)
def test_refusals_name_the_file_and_the_key(tmp_path, text, message):
    with pytest.raises(UsageError, match=rf"job\.toml.*{re.escape(message)}") as refusal:
        load(tmp_path, text)
    assert "secret@" not in str(refusal.value)
