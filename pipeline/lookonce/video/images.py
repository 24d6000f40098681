"""Still pictures from files, PIL images and arrays."""

import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from lookonce.errors import BadMediaError, UnfinishedError, UsageError
from lookonce.remote_file import BLOCK_BYTES, RemoteFile
from lookonce.sources import Source
from lookonce.urls import scheme_of
from lookonce.video.pictures import MAX_PIXELS, Orientation, Picture

# Named so that a disguised file can't reach Pillow's other readers, one of which runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "AVIF")
_EXIF_ORIENTATIONS = {
    2: Orientation(mirror_x=True),
    3: Orientation(mirror_x=True, mirror_y=True),
    4: Orientation(mirror_y=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, mirror_x=True),
    7: Orientation(transpose=True, mirror_x=True, mirror_y=True),
    8: Orientation(transpose=True, mirror_y=True),
}
_CHANNEL_COUNTS = (1, 3, 4)
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, struct.error)  # Pillow raises all these

if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below ours
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def read_image(source: Source) -> Picture:
    with _download(source) if source.is_remote else _open(Path(source.location)) as file, _decoding():
        return picture_from_pil(Image.open(file, formats=_FORMATS))


def image_size(path: Path) -> tuple[int, int]:
    """Width and height as shown, from the file's header."""
    with _open(path) as file, _decoding():
        image = Image.open(file, formats=_FORMATS)
        turned = image.format != "TIFF" and _orientation(image).transpose  # a TIFF states its upright size
        return (image.height, image.width) if turned else image.size


def picture_from_pil(image: Image.Image) -> Picture:
    with _decoding():
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if not image.width or not image.height:
            raise BadMediaError("has no pixels")
        image.load()  # which turns a TIFF upright and drops its tag
        if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):  # `convert` would clip it
            pixels = (np.asarray(image) >> 8).astype(np.uint8)
        elif image.mode in ("I", "F"):
            pixels = _as_bytes(np.asarray(image))
        else:
            pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return Picture(_frame(np.atleast_3d(pixels)), _orientation(image))


def _orientation(image: Image.Image) -> Orientation:
    with suppress(*_DECODING_ERRORS):  # a viewer shows a picture with broken EXIF as it is stored
        return _EXIF_ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1), Orientation())
    return Orientation()


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise BadMediaError(f"is over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise BadMediaError("is not an image in a supported format") from None
    except _DECODING_ERRORS as error:
        raise BadMediaError(f"cannot be decoded: {error}") from None


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise UnfinishedError(f"cannot be read: {error.strerror}") from None


def _download(source: Source) -> BytesIO:
    # A camera's snapshot address gives a new picture each time, so only S3 is held to the version that was listed.
    version = source.remote_version if scheme_of(source.location) == "s3" else None
    content = BytesIO()
    with closing(RemoteFile(source.address, version=version)) as file:
        while block := file.read(BLOCK_BYTES):
            content.write(block)
            if content.tell() > 4 * MAX_PIXELS:
                raise BadMediaError(f"is larger than any image of {MAX_PIXELS:,} pixels, which is the limit")
    return content


def picture_from_array(array: np.ndarray) -> Picture:
    """Grey, RGB or RGBA, with channels first or last; uint8, or floats from 0 to 1."""
    shape = list(array.shape)
    if array.ndim not in (2, 3) or array.size == 0:
        hint = "; pass a batch as a list, such as list(array)" if array.ndim == 4 else ""
        raise UsageError(f"an image is [H, W, 3], [3, H, W] or [H, W], got {shape}{hint}")
    if array.ndim == 3:
        first, last = shape[0] in _CHANNEL_COUNTS, shape[2] in _CHANNEL_COUNTS
        if first == last:
            raise UsageError(f"the layout of {shape} is ambiguous: exactly one end must have 1, 3 or 4 channels")
        array = array.transpose(1, 2, 0) if first else array
    return Picture(_frame(np.atleast_3d(_as_bytes(array))))


def _as_bytes(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind != "f":
        raise UsageError(
            f"the range of an image of dtype {array.dtype} is ambiguous: pass uint8, or floats from 0 to 1"
        )
    low, high = array.min(), array.max()
    if not -1e-3 <= low <= high <= 1 + 1e-3:  # resizing leaves floats a little outside
        raise UsageError(f"the range {low:g} to {high:g} is ambiguous: pass uint8, or floats from 0 to 1")
    return np.asarray(array.astype(np.float32) * 255 + 0.5, np.uint8)


def _frame(pixels: np.ndarray) -> av.VideoFrame:
    rgb = pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3]
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
