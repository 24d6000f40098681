"""Faster ways of reading a file, each given up where it might change the result."""

from enum import Flag, auto


class Shortcut(Flag):
    GPU = auto()  # NVDEC may lack memory
    THREADS = auto()  # with frame threads, PyAV drops the frames that follow a bad one among a file's last few
    ENTERING = auto()  # decoding from a bookmark, and not from the start
    SEEKING = auto()  # leaping to it, and not passing over every packet before it
    SKIPPING = auto()  # not decoding frames that sampling passes over


class ShortcutError(Exception):
    """Read again without these."""

    def __init__(self, shortcuts: Shortcut, cause: str) -> None:
        super().__init__(cause)
        self.shortcuts = shortcuts
