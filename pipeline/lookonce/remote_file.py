"""A file in S3 or on a web server, read as if it were on disk."""

import os
from collections import OrderedDict
from dataclasses import dataclass

from lookonce import downloads
from lookonce.downloads import Address, Body
from lookonce.errors import UnfinishedError, UsageError, safe_cause

BLOCK_BYTES = 32 << 10
_KEPT_BLOCKS = 128  # FFmpeg goes back over what it has just read, to probe and to search
_SKIPPED_BLOCKS = 64  # reading past so many takes about as long as a new request
_STREAMS = 2  # so that a look at the file's index, or at sound that is stored apart, doesn't end the video's


@dataclass
class _Stream:
    body: Body
    next_block: int


class RemoteFile:
    """Each request streams from its block to the end of the file, for as far as reading follows it.

    All bytes are of one version: the one given, or else the first one met. A read that fails for good raises
    UnfinishedError, once: FFmpeg reads on before PyAV can pass that on, and PyAV would print every further error.
    """

    def __init__(self, address: Address, size: int | None = None, version: str | None = None) -> None:
        self._address, self._size, self._version = address, size, version
        self._position, self._has_ranges, self._asked, self._closed = 0, True, False, False
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        self._streams: list[_Stream] = []  # the last used comes last

    def read(self, count: int) -> bytes:
        """Up to the end of a block."""
        if self._closed or (self._size is not None and self._position >= self._size):
            return b""
        index, offset = divmod(self._position, BLOCK_BYTES)
        if index not in self._blocks:
            try:
                downloads.retried(lambda: self._load(index), downloads.RETRY_PAUSES)
            except Exception as error:
                self.close()
                raise UnfinishedError(safe_cause(error)) from None
        self._blocks.move_to_end(index)
        content = self._blocks[index][offset : offset + count]
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Makes no request. As FFmpeg expects, the answer is -1 if there is no such place."""
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if origin is None or origin + offset < 0:
            return -1
        self._position = origin + offset
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._closed = True
        self._blocks.clear()
        while self._streams:
            self._streams.pop().body.close()

    def _load(self, index: int) -> None:
        stream = self._take_stream(index)
        try:
            while stream.next_block <= index:
                self._blocks[stream.next_block] = self._next_block(stream)
                self._blocks.move_to_end(stream.next_block)
                stream.next_block += 1
                if len(self._blocks) > _KEPT_BLOCKS:
                    self._blocks.popitem(last=False)
        except BaseException:
            stream.body.close()
            raise
        if self._size is not None and stream.next_block * BLOCK_BYTES >= self._size:
            stream.body.close()
        else:
            self._streams.append(stream)

    def _next_block(self, stream: _Stream) -> bytes:
        left = BLOCK_BYTES if self._size is None else self._size - stream.next_block * BLOCK_BYTES
        block, wanted = b"", min(left, BLOCK_BYTES)
        while len(block) < wanted and (more := stream.body.read(wanted - len(block))):
            block += more
        if len(block) < wanted and self._size is not None:
            raise UnfinishedError("cannot be read: the server sent too little")
        return block

    def _take_stream(self, index: int) -> _Stream:
        behind = [stream for stream in self._streams if stream.next_block <= index]
        nearest = max(behind, key=lambda stream: stream.next_block, default=None)
        if nearest and (index - nearest.next_block <= _SKIPPED_BLOCKS or not self._has_ranges):
            self._streams.remove(nearest)
            return nearest
        if len(self._streams) == _STREAMS:
            self._streams.pop(0).body.close()
        return self._request(0 if self._size is None else index * BLOCK_BYTES)

    def _request(self, start: int) -> _Stream:
        if self._asked and self._size is None and self._version is None:
            raise UsageError("cannot be read on: its server states no size or version to resume by")
        body = downloads.fetch(self._address, start, self._version)
        if self._size not in (None, body.size) or body.start not in (0, start):
            body.close()
            raise UsageError(downloads.CHANGED if body.size != self._size else "answered with the wrong range")
        self._size, self._version, self._asked = body.size, body.version, True
        self._has_ranges = self._has_ranges and body.size is not None and body.start == start
        return _Stream(body, body.start // BLOCK_BYTES)
