"""Streaming video analytics with YOLOv2. Each name loads on first use, so importing this is quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lookonce.errors import LookonceError

if TYPE_CHECKING:
    from lookonce import events, yolo
    from lookonce.config import Config
    from lookonce.detections import Detections
    from lookonce.detector import Detector
    from lookonce.streams.subscriber import subscribe, subscribe_async

__all__ = ["Config", "Detections", "Detector", "LookonceError", "events", "subscribe", "subscribe_async", "yolo"]

_HOMES = {
    "Config": "config",
    "Detections": "detections",
    "Detector": "detector",
    "subscribe": "streams.subscriber",
    "subscribe_async": "streams.subscriber",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"lookonce.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"lookonce.{name}")
    raise AttributeError(f"module 'lookonce' has no attribute {name!r}")
