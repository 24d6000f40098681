"""A local HLS playlist, whose files FFmpeg gets only through us."""

from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from lookonce.errors import BadMediaError

# FFmpeg reads a path as a URL, so it would trip over a `?` or `#` in the real folder's name.
_FOLDER_ALIAS = "/lookonce-playlist/"


class LocalPlaylist:
    alias = f"{_FOLDER_ALIAS}.m3u8"

    def __init__(self, path: str) -> None:
        self.missing: list[str] = []  # FFmpeg passes over these without a word
        self._path = Path(path)

    def open(self, url: str, flags: int, options: dict[str, str]) -> BinaryIO:
        """Opens only files in the playlist's own folder or below."""
        path, folder = self._path, self._path.parent
        if url != self.alias:
            path = folder / url.removeprefix(_FOLDER_ALIAS)
            if not url.startswith("/") or not path.resolve().is_relative_to(folder.resolve()):
                raise BadMediaError("is a playlist that names something outside its own folder, or is encrypted")
            if not path.is_file() or not path.stat().st_size:
                self.missing.append(path.name)
                return BytesIO()
        if path.suffix.lower() == ".m3u8":
            return BytesIO(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        return path.open("rb")
