import os
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.darknet_files import write_marker_model

# The engines' tests need only torch, so each fixture imports what else it needs.
pytest.register_assert_rewrite("tests.chaos", "tests.clips", "tests.commands")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folders(monkeypatch):
    """No test sees the user's settings, stored events or downloaded models."""
    for name in [name for name in os.environ if name.startswith("LOOKONCE_")]:
        monkeypatch.delenv(name)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short enough to hold a socket
        monkeypatch.setenv("XDG_STATE_HOME", f"{folder}/state")
        monkeypatch.setenv("XDG_CACHE_HOME", f"{folder}/cache")
        monkeypatch.setenv("LOOKONCE_METRICS_PORT", "0")
        yield Path(folder)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_marker_model(tmp_path_factory.mktemp("model") / "markers.weights")


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    from tests.clips import write_clip

    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4")


@pytest.fixture(scope="session")
def long_clip(tmp_path_factory):
    """Long enough that a job is still at it when a test interferes."""
    from tests.clips import write_clip

    path = write_clip(tmp_path_factory.mktemp("clip") / "long.h264")
    path.write_bytes(path.read_bytes() * 120)
    return path


@pytest.fixture
def redis_server(tmp_path_factory):
    from tests.servers import RedisServer

    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture
def job(redis_server, monkeypatch):
    from lookonce.streams import lease as leases
    from lookonce.streams.job import Job

    monkeypatch.setattr(leases, "LEASE_SECONDS", 1.0)
    monkeypatch.setattr(leases, "_RENEW_SECONDS", 0.05)
    return Job(redis_server.client, "main")


@pytest.fixture
def lease(job):
    from lookonce.streams.lease import Lease

    with Lease(job, on_taken=lambda: job.register({}, {}, more_to_come=True)) as lease:
        yield lease


@pytest.fixture
def writer(job, lease):
    from lookonce.streams.writer import Writer

    return Writer(job, lease.token)


@pytest.fixture
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real model and footage in ../shared/data")
    return folder


@pytest.fixture
def darknet_data():
    folder = Path("/usr/share/darknet")
    if not folder.is_dir():
        pytest.skip("needs the cfg files of Debian's darknet package")
    return folder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], scope="session")
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], scope="session")
def triton_device(request):
    """The GPU if there is one, and else Triton's interpreter."""
    pytest.importorskip("triton")
    if (request.param == "cuda") != torch.cuda.is_available():
        pytest.skip("needs a GPU" if request.param == "cuda" else "runs on the GPU instead")
    return request.param


@pytest.fixture(scope="session")
def read(model, device):
    """A source's frame events and its end event, or the reason that it has none."""
    import msgspec

    from lookonce.config import ModelConfig
    from lookonce.decoding import Decoding
    from lookonce.models.loading import load_model
    from lookonce.nvdec import decoding_gpu
    from lookonce.predictor import Predictor
    from lookonce.sources import Source
    from lookonce.tasks import Task

    config = ModelConfig(name=model, device=device, precision="fp32")
    predictor = Predictor(load_model(config), config)
    gpu = decoding_gpu("auto", predictor.engine.device)

    def read(location, fps=None, seq=0):
        decoding, events = Decoding(predictor.canvas, 8, file_threads=1, gpu=gpu), []
        decoding.add([Task(Source("clip", str(location), fps=fps), seq=seq)])
        while not decoding.exhausted:
            items, batch = decoding.take(0.05)
            predictor(batch).attach([item.event for item in items], predictor.labels)
            events += [msgspec.to_builtins(item.event) for item in items]
        decoding.stop()
        assert [event["seq"] for event in events] == list(range(seq, seq + len(events)))
        return (events[:-1], events[-1]) if decoding.unfinished.empty() else (events, decoding.unfinished.get()[1])

    return read
