"""What is particular to decoding on the card. The tests of awkward video run there too, through the `read` fixture."""

import numpy as np
import pytest
import torch

from lookonce.decoding import Decoding
from lookonce.placement import Canvas
from lookonce.sources import Source
from lookonce.tasks import Task
from tests.clips import write_clip

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


def gradient(index):
    rows, columns = np.indices((720, 1280))
    return np.dstack([rows / 3, columns / 6, 250 - rows / 8 - columns / 16 - index]).astype(np.uint8)


def decoded(path, gpu):
    decoding, runs = Decoding(Canvas(416, 416, "letterbox", 32), 4, file_threads=1, gpu=gpu), []
    decoding.add([Task(Source("clip", str(path)))])
    while not decoding.exhausted:
        runs += map(torch.as_tensor, decoding.take(0.05)[1].runs)
    decoding.stop()
    return torch.cat(runs)


@pytest.mark.parametrize(
    ("codec", "pix_fmt", "on_card"),
    [
        ("libx264", "yuv420p", True),
        ("libx264", "yuvj420p", True),
        ("libx265", "yuv420p10le", True),
        ("libvpx-vp9", "yuv420p", True),
        ("libx265", "yuv444p", False),  # the card decodes it, and the CPU scales it
        ("libx264", "yuv444p", False),
        ("ffv1", "yuv420p", False),
    ],
)
def test_frames_stay_on_the_card_where_they_can_and_match_the_cpus(tmp_path, codec, pix_fmt, on_card):
    path = write_clip(tmp_path / "clip.mkv", 6, codec, pix_fmt, draw=gradient)
    ours, expected = decoded(path, gpu=0), decoded(path, gpu=None)
    assert (ours.is_cuda, ours.shape) == (on_card, (6, 256, 416, 3))
    assert (ours.cpu().float() - expected).abs().mean() < 1.5
