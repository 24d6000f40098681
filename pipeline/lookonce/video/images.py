"""Still pictures from files, PIL images and arrays."""

import av
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from lookonce.errors import BadMediaError, UsageError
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

if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below ours
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def read_image(path: str) -> Picture:
    with open(path, "rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return picture_from_pil(image)
        except Image.DecompressionBombError:
            raise BadMediaError(f"is over the limit of {MAX_PIXELS:,} pixels") from None
        except UnidentifiedImageError:
            raise BadMediaError("is not an image in a supported format") from None
        except (OSError, ValueError, SyntaxError) as error:
            raise BadMediaError(f"cannot be decoded: {error}") from None


def picture_from_pil(image: Image.Image) -> Picture:
    image.load()  # which turns a TIFF upright and drops its tag
    orientation = _EXIF_ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1), Orientation())
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        pixels = (np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8)
    elif image.mode == "F":
        pixels = _as_bytes(np.asarray(image))
    else:
        pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return Picture(_frame(np.atleast_3d(pixels)), orientation)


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
