"""Convolutions with their bias, activation and 2x2 pooling in the same pass, on channels-last tensors.

Sizes are run-time arguments, so that a few compiled kernels serve every layer, batch and picture shape.
A channel count is passed as `units` of UNIT, a power of two, which tells the compiler how wide its loads may be.
Offsets are 32-bit.
"""

from math import gcd
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from lookonce.models.layers import LEAKY_SLOPE, Conv

_LEAKY_SLOPE = tl.constexpr(LEAKY_SLOPE)
_SIZES = ["places", "height", "width", "out_height", "out_width", "units", "out_units", "size", "stride", "padding"]


class Tiling(NamedTuple):
    places: int
    filters: int
    depth: int
    warps: int
    stages: int


@triton.jit
def _activate(x: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """NaN passes through, so that an overflow reaches the output."""
    if ACTIVATION == "leaky":
        x = tl.where(x < 0, x * _LEAKY_SLOPE, x)
    elif ACTIVATION == "relu":
        x = tl.where(x < 0, 0.0, x)
    elif ACTIVATION == "relu6":
        x = tl.where(x < 0, 0.0, tl.where(x > 6, 6.0, x))
    elif ACTIVATION == "logistic":
        x = tl.sigmoid(x)
    return x


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit(do_not_specialize=_SIZES)
def _dense(
    x: tl.tensor, matrix: tl.tensor, bias: tl.tensor, out: tl.tensor,
    places: tl.tensor, height: tl.tensor, width: tl.tensor, out_height: tl.tensor, out_width: tl.tensor,
    units: tl.tensor, out_units: tl.tensor, size: tl.tensor, stride: tl.tensor, padding: tl.tensor,
    UNIT: tl.constexpr, OUT_UNIT: tl.constexpr, ACTIVATION: tl.constexpr, POOL: tl.constexpr,
    PLACES: tl.constexpr, FILTERS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """A matrix product whose left side is read in place: one row of a window is one run of memory."""
    channels, filters = units * UNIT, out_units * OUT_UNIT
    KEPT: tl.constexpr = FILTERS // 4 if POOL else FILTERS
    filter_blocks = tl.cdiv(filters, KEPT)
    filter_block = tl.program_id(0) % filter_blocks
    place = tl.program_id(0) // filter_blocks * PLACES + tl.arange(0, PLACES)
    image = place // (out_height * out_width)
    top = place // out_width % out_height * stride - padding
    left = (place % out_width * stride - padding) * channels
    corner = (image * height + top) * width * channels + left

    along = tl.arange(0, DEPTH)
    steps_in_row = tl.cdiv(size * channels, DEPTH)
    block = matrix + filter_block * size * steps_in_row * DEPTH * FILTERS
    block += along[:, None] + tl.arange(0, FILTERS)[None, :] * DEPTH
    sums = tl.zeros((PLACES, FILTERS), tl.float32)
    for step in range(size * steps_in_row):
        row = step // steps_in_row
        run = (step % steps_in_row * DEPTH + along)[None, :]
        across = left[:, None] + run
        inside = ((place < places) & (top + row >= 0) & (top + row < height))[:, None]
        inside &= (across >= 0) & (across < width * channels) & (run < size * channels)
        values = tl.load(x + (corner + row * width * channels)[:, None] + run, inside, 0)
        sums = tl.dot(values.to(out.dtype.element_ty), tl.load(block + step * DEPTH * FILTERS), sums)

    if x.dtype.element_ty == tl.uint8:
        sums *= 1 / 255
    if POOL:  # every activation rises with its input, so pooling may come first
        sums = tl.reduce(tl.reshape(sums, (PLACES, 4, KEPT)), 1, _larger)
    own = filter_block * KEPT + tl.arange(0, KEPT)[None, :]
    result = _activate(sums + tl.load(bias + own, own < filters), ACTIVATION)
    tl.store(out + place[:, None] * filters + own, result, (place < places)[:, None] & (own < filters))


@triton.jit
def _own_block(
    places: tl.tensor, channels: tl.tensor, PLACES: tl.constexpr, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's places and channels, and which of them exist."""
    blocks = tl.cdiv(channels, CHANNELS)
    place = (tl.program_id(0) // blocks * PLACES + tl.arange(0, PLACES))[:, None]
    own = (tl.program_id(0) % blocks * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    return place, own, (place < places) & (own < channels)


@triton.jit(do_not_specialize=_SIZES)
def _depthwise(
    x: tl.tensor, kernel: tl.tensor, bias: tl.tensor, out: tl.tensor,
    places: tl.tensor, height: tl.tensor, width: tl.tensor, out_height: tl.tensor, out_width: tl.tensor,
    units: tl.tensor, stride: tl.tensor, padding: tl.tensor,
    UNIT: tl.constexpr, SIZE: tl.constexpr, ACTIVATION: tl.constexpr, PLACES: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    channels = units * UNIT
    place, own, wanted = _own_block(places, channels, PLACES, CHANNELS)
    top = place // out_width % out_height * stride - padding
    left = place % out_width * stride - padding
    corner = x + ((place // (out_height * out_width) * height + top) * width + left) * channels + own
    sums = tl.zeros((PLACES, CHANNELS), tl.float32)
    for row in range(SIZE):
        row_inside = wanted & (top + row >= 0) & (top + row < height)
        for column in tl.static_range(SIZE):
            inside = row_inside & (left + column >= 0) & (left + column < width)
            values = tl.load(corner + (row * width + column) * channels, inside, 0)
            sums += values.to(tl.float32) * tl.load(kernel + (row * SIZE + column) * channels + own, own < channels)
    tl.store(out + place * channels + own, _activate(sums + tl.load(bias + own, own < channels), ACTIVATION), wanted)


@triton.jit(do_not_specialize=_SIZES)
def _finish(
    x: tl.tensor, bias: tl.tensor, out: tl.tensor, places: tl.tensor, out_width: tl.tensor, units: tl.tensor,
    UNIT: tl.constexpr, ACTIVATION: tl.constexpr, POOL: tl.constexpr, PLACES: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    channels = units * UNIT
    place, own, wanted = _own_block(places, channels, PLACES, CHANNELS)
    if POOL:
        upper = x + (place // out_width * 4 * out_width + place % out_width * 2) * channels + own
        lower = upper + 2 * out_width * channels
        sums = _larger(
            _larger(tl.load(upper, wanted).to(tl.float32), tl.load(upper + channels, wanted).to(tl.float32)),
            _larger(tl.load(lower, wanted).to(tl.float32), tl.load(lower + channels, wanted).to(tl.float32)),
        )
    else:
        sums = tl.load(x + place * channels + own, wanted).to(tl.float32)
    tl.store(out + place * channels + own, _activate(sums + tl.load(bias + own, own < channels), ACTIVATION), wanted)


def pack_dense(kernel: Tensor, stride: int, pool: bool, tiling: Tiling) -> Tensor:
    """A kernel [F, C, S, S] as the blocks that `dense` reads in turn.

    With pooling, the four windows under one output become one larger window with four sets of filters.
    """
    shifts = [(0, stride), (stride, 0)] if pool else [(0, 0)]
    sets = torch.stack([F.pad(kernel, (*across, *down)) for down in shifts for across in shifts])
    rows = sets.permute(0, 1, 3, 4, 2).flatten(3)  # [set, filter, row, run]
    kept = tiling.filters // len(sets)
    rows = F.pad(rows, (0, -rows.shape[3] % tiling.depth, 0, 0, 0, -rows.shape[1] % kept))
    blocks = rows.reshape(len(sets), -1, kept, rows.shape[2], rows.shape[3] // tiling.depth, tiling.depth)
    return blocks.permute(1, 3, 4, 0, 2, 5).contiguous()


def dense(x: Tensor, matrix: Tensor, bias: Tensor, layer: Conv, pool: bool, tiling: Tiling) -> Tensor:
    """uint8 input stands for 0..1."""
    size, stride = (layer.size + layer.stride, 2 * layer.stride) if pool else (layer.size, layer.stride)
    out = _output(x, layer.filters, size, stride, layer.padding, matrix.dtype)
    places, (units, unit), (out_units, out_unit) = out[:, 0].numel(), _in_units(x), _in_units(out)
    _dense[(triton.cdiv(places, tiling.places) * len(matrix),)](
        x, matrix, bias, out, places, *x.shape[2:], *out.shape[2:], units, out_units, size, stride, layer.padding,
        unit, out_unit, layer.activation, pool, *tiling[:3], num_warps=tiling.warps, num_stages=tiling.stages,
    )  # fmt: skip
    return out


def depthwise(x: Tensor, kernel: Tensor, bias: Tensor, layer: Conv) -> Tensor:
    """`kernel` is [S, S, C] in float32."""
    out = _output(x, layer.filters, layer.size, layer.stride, layer.padding, x.dtype)
    (units, unit), (programs, block) = _in_units(x), _blocks(out)
    _depthwise[programs](
        x, kernel, bias, out, out[:, 0].numel(), *x.shape[2:], *out.shape[2:], units, layer.stride, layer.padding,
        unit, layer.size, layer.activation, *block,
    )  # fmt: skip
    return out


def finish(sums: Tensor, bias: Tensor, layer: Conv, pool: bool) -> Tensor:
    """For another library's convolution. Without pooling it works in place; with it, both sides must be even."""
    out = _output(sums, layer.filters, 2, 2, 0, sums.dtype) if pool else sums
    (units, unit), (programs, block) = _in_units(sums), _blocks(out)
    _finish[programs](sums, bias, out, out[:, 0].numel(), out.shape[3], units, unit, layer.activation, pool, *block)
    return out


def _output(x: Tensor, filters: int, size: int, stride: int, padding: int, dtype: torch.dtype) -> Tensor:
    height, width = ((side + 2 * padding - size) // stride + 1 for side in x.shape[2:])
    return x.new_empty((len(x), height, width, filters), dtype=dtype).permute(0, 3, 1, 2)


def _in_units(x: Tensor) -> tuple[int, int]:
    unit = gcd(x.shape[1], 8)
    return x.shape[1] // unit, unit


def _blocks(out: Tensor) -> tuple[tuple[int], tuple[int, int]]:
    channels = 64 if out.shape[1] % 64 == 0 else 32
    places = 2048 // channels
    return (triton.cdiv(out[:, 0].numel(), places) * triton.cdiv(out.shape[1], channels),), (places, channels)
