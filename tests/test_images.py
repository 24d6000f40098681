import io

import numpy as np
import pytest
from PIL import Image

from lookonce.sources import Source
from lookonce.video.pictures import Converter
from lookonce.video.reader import read_pictures
from tests.clips import assert_clean, scene


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_exif_orientation(read, tmp_path, orientation, suffix):
    turns = Image.Transpose
    undo = [turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM, turns.TRANSPOSE]
    undo += [turns.ROTATE_90, turns.TRANSVERSE, turns.ROTATE_270]
    image, exif = Image.fromarray(scene()), Image.Exif()
    exif[0x0112] = orientation
    (image.transpose(undo[orientation - 2]) if orientation > 1 else image).save(tmp_path / f"a.{suffix}", exif=exif)
    assert_clean(read(tmp_path / f"a.{suffix}"), count=1)


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.jpg"), ("RGBA", "a.png"), ("P", "a.png"), ("RGB", "%d.JPG")])
def test_image_modes(read, tmp_path, mode, name):
    Image.fromarray(scene()).convert(mode, dither=Image.Dither.NONE).save(tmp_path / name)
    assert_clean(read(tmp_path / name), count=1)


def test_a_16_bit_image_is_scaled_not_clipped(tmp_path):
    Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)).save(tmp_path / "a.png")
    (picture,) = read_pictures(Source("a", str(tmp_path / "a.png")))
    assert Converter().rgb(picture, 8, 8)[0, 0].tolist() == [100] * 3


def test_a_truncated_image_fails(read, tmp_path):
    Image.fromarray(scene()).save(whole := io.BytesIO(), "JPEG")
    (tmp_path / "a.jpg").write_bytes(whole.getvalue()[: whole.tell() * 2 // 3])
    assert "truncated" in read(tmp_path / "a.jpg")[1]["error"]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(("name", "header"), [("a.ppm", b"P6 16000 16000 255 "), ("a.ppm", b"P6 60000 60000 255 ")])
def test_a_huge_picture_is_refused_from_its_header(read, tmp_path, name, header):
    (tmp_path / name).write_bytes(header + bytes(100))
    assert "over the limit" in read(tmp_path / name)[1]["error"]


@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0"])
def test_broken_exif_leaves_a_picture_as_stored(read, tmp_path, exif):
    Image.fromarray(scene()).save(tmp_path / "a.png", exif=exif)
    assert_clean(read(tmp_path / "a.png"), count=1)
