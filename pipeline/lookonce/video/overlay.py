"""Boxes, tracks, zones and lines drawn onto a picture."""

import colorsys
import math
from collections import deque
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from lookonce.events import Detection, Frame
from lookonce.sources import Rules

_GOLDEN_TURN = 0.618034  # hues this far apart stay distinct for many classes or tracks
_TRAIL_SECONDS = 3.0
_ZONE, _LINE = (90, 200, 255), (255, 214, 80)

_Colour = tuple[int, ...]


class Overlay:
    """For one source, whose tracks' trails it remembers. A picture may be smaller than its event says."""

    def __init__(self) -> None:
        self._past: deque[Frame] = deque()

    def draw(self, image: Image.Image, frame: Frame, rules: Rules | None) -> None:
        rules = rules or Rules()
        self._past.append(frame)
        while self._past[0].epoch != frame.epoch or not 0 <= frame.pts_s - self._past[0].pts_s <= _TRAIL_SECONDS:
            self._past.popleft()
        pen = _Pen(image)
        for name, polygon in rules.zones.items():
            pen.zone(name, polygon, sum(name in found.zones for found in frame.detections))
        for name, line in rules.lines.items():
            pen.line(name, line)
        scale = image.width / frame.width, image.height / frame.height
        trails: dict[int | None, list[tuple[float, float]]] = {}
        for past in self._past if rules.track else ():
            for found in past.detections:
                x1, _, x2, y2 = found.box
                trails.setdefault(found.track_id, []).append(((x1 + x2) / 2 * scale[0], y2 * scale[1]))
        for found in reversed(frame.detections):  # the best goes on top
            pen.detection(found, scale, trails.get(found.track_id, []))


class _Pen:
    def __init__(self, image: Image.Image) -> None:
        self._draw, (self._width, self._height) = ImageDraw.Draw(image, "RGBA"), image.size
        self._stroke = max(2, min(image.size) // 240)

    def zone(self, name: str, polygon: tuple[tuple[float, float], ...], occupants: int) -> None:
        corners = [(x * self._width, y * self._height) for x, y in polygon]
        self._draw.polygon(corners, fill=(*_ZONE, 70 if occupants else 30))
        self._draw.line([*corners, corners[0]], _ZONE, self._stroke)
        self._caption(f"{name}: {occupants}", *min(corners, key=sum), _ZONE)

    def line(self, name: str, ends: tuple[tuple[float, float], ...]) -> None:
        (x1, y1), (x2, y2) = ((x * self._width, y * self._height) for x, y in ends)
        self._draw.line((x1, y1, x2, y2), _LINE, self._stroke)
        x, y, size = (x1 + x2) / 2, (y1 + y2) / 2, 4 * self._stroke / math.hypot(x2 - x1, y2 - y1)
        along, down = (x2 - x1) * size, (y2 - y1) * size
        self._draw.polygon([(x - along, y - down), (x + along, y + down), (x - 2 * down, y + 2 * along)], _LINE)  # "in"
        self._caption(name, x1, y1, _LINE)

    def detection(self, found: Detection, scale: tuple[float, float], trail: list[tuple[float, float]]) -> None:
        hue = (found.class_id if found.track_id is None else found.track_id) * _GOLDEN_TURN % 1
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1))
        box = [corner * factor for corner, factor in zip(found.box, scale * 2, strict=True)]
        self._draw.line(trail, colour, self._stroke, joint="curve")
        self._draw.rectangle(box, outline=colour, width=self._stroke)
        detail = f"{found.score:.2f}" if found.track_id is None else f"#{found.track_id}"
        self._caption(f"{found.label} {detail}", box[0], box[1], colour)

    def _caption(self, text: str, left: float, bottom: float, colour: _Colour) -> None:
        font = _font(7 * self._stroke)
        width, height = font.getlength(text) + 2 * self._stroke, 9 * self._stroke
        left, top = max(0, min(left, self._width - width)), max(0, bottom - height)
        self._draw.rectangle((left, top, left + width, top + height), fill=colour)
        self._draw.text((left + self._stroke, top), text, fill="black", font=font)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
