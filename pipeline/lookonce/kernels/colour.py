"""A decoder's YUV 4:2:0 planes to an upright, padded RGB network input, in one pass."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lookonce.placement import LETTERBOX_GREY, Placement

_GREY = tl.constexpr(LETTERBOX_GREY)
_BLOCK = 256
_SIZES = """luma_pitch chroma_pitch width height chroma_width chroma_height left top out_width out_height input_width
    input_height""".split()


@triton.jit
def _mean(
    plane: tl.tensor, pitch: tl.tensor, width: tl.tensor, height: tl.tensor, x: tl.tensor, y: tl.tensor,
    out_width: tl.tensor, out_height: tl.tensor, wanted: tl.tensor, STEP: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The mean of the area of a plane that each output pixel covers."""
    span_x, span_y = width / out_width, height / out_height
    left, top = x * span_x, y * span_y
    total = tl.zeros(x.shape, tl.float32)
    for down in range(tl.cdiv(height, out_height) + 1):
        row = top.to(tl.int32) + down
        share_y = tl.maximum(tl.minimum(top + span_y, row + 1.0) - tl.maximum(top, row), 0.0)
        start = plane + tl.minimum(row, height - 1) * pitch
        for across in range(tl.cdiv(width, out_width) + 1):
            column = left.to(tl.int32) + across
            share_x = tl.maximum(tl.minimum(left + span_x, column + 1.0) - tl.maximum(left, column), 0.0)
            total += share_x * share_y * tl.load(start + tl.minimum(column, width - 1) * STEP, wanted, 0).to(tl.float32)
    return total / (span_x * span_y)


@triton.jit(do_not_specialize=_SIZES)
def _to_input(
    luma: tl.tensor, chroma: tl.tensor, out: tl.tensor, luma_pitch: tl.tensor, chroma_pitch: tl.tensor,
    width: tl.tensor, height: tl.tensor, chroma_width: tl.tensor, chroma_height: tl.tensor,
    left: tl.tensor, top: tl.tensor, out_width: tl.tensor, out_height: tl.tensor,
    input_width: tl.tensor, input_height: tl.tensor, red_share: tl.tensor, blue_share: tl.tensor,
    FULL_RANGE: tl.constexpr, TRANSPOSE: tl.constexpr, MIRROR_X: tl.constexpr, MIRROR_Y: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, y = at % input_width - left, at // input_width - top
    shown = (x >= 0) & (x < out_width) & (y >= 0) & (y < out_height)
    if MIRROR_X:
        x = out_width - 1 - x
    if MIRROR_Y:
        y = out_height - 1 - y
    if TRANSPOSE:
        x, y, out_width, out_height = y, x, out_height, out_width

    to_byte = 1 / 256 if luma.dtype.element_ty == tl.uint16 else 1.0
    light = _mean(luma, luma_pitch, width, height, x, y, out_width, out_height, shown, 1) * to_byte
    u = _mean(chroma, chroma_pitch, chroma_width, chroma_height, x, y, out_width, out_height, shown, 2) * to_byte - 128
    v = _mean(chroma + 1, chroma_pitch, chroma_width, chroma_height, x, y, out_width, out_height, shown, 2)
    v = v * to_byte - 128
    if not FULL_RANGE:
        light, u, v = (light - 16) * (255 / 219), u * (255 / 224), v * (255 / 224)
    red, blue = light + 2 * (1 - red_share) * v, light + 2 * (1 - blue_share) * u
    green = (light - red_share * red - blue_share * blue) / (1 - red_share - blue_share)
    for channel in tl.static_range(3):
        value = red if channel == 0 else green if channel == 1 else blue
        value = tl.where(shown, tl.clamp(value, 0.0, 255.0) + 0.5, _GREY)
        tl.store(out + at * 3 + channel, value.to(tl.uint8), at < input_width * input_height)


def yuv_to_input(
    luma: Tensor, chroma: Tensor, at: Placement, shares: tuple[float, float], full_range: bool, turn: tuple[bool, ...]
) -> Tensor:
    """[1, H, W, 3] from `luma` [h, w] and `chroma` [h / 2, w / 2, 2], of 8 or 16 bits.

    `shares` are red's and blue's in the luma. `turn` is whether to transpose, then to mirror x, and y.
    """
    out = luma.new_empty((1, at.input_height, at.input_width, 3), dtype=torch.uint8)
    _to_input[(triton.cdiv(at.input_width * at.input_height, _BLOCK),)](
        luma, chroma, out, luma.stride(0), chroma.stride(0), *luma.shape[::-1], *chroma.shape[1::-1],
        *at[:4], at.input_width, at.input_height, *shares, full_range, *turn, _BLOCK,
    )  # fmt: skip
    return out
