"""Which files a folder, prefix or glob stands for."""

import os
import re

IMAGE_SUFFIXES = tuple(f".{suffix}" for suffix in "avif bmp jfif jpeg jpg pgm png ppm tif tiff webp".split())
VIDEO_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in """264 265 3g2 3gp asf avi dav dv f4v flv gif h264 h265 hevc ivf m2t m2ts m2v m4v mjpeg mjpg mkv mov
    mp4 mpeg mpg mts mxf nut ogv rm rmvb ts vob webm wmv wtv y4m""".split()
)
WILDCARD = re.compile(r"[*?[]")
_MEDIA_SUFFIXES = VIDEO_SUFFIXES + IMAGE_SUFFIXES


def is_media(name: str) -> bool:
    return name.lower().endswith(_MEDIA_SUFFIXES)


def takes_any_kind(pattern: str) -> bool:
    """A pattern that spells out its extension is taken at its word; `*` also matches stray files."""
    return bool(re.search(r"\.\w+$", pattern))


def as_text(path: str) -> str:
    """A file name need not be valid UTF-8, but an event must be."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")
