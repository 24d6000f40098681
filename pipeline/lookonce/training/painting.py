"""Training scenes drawn on the device, each in one resampling, and given random colours.

Shapes: N scenes of H x W pixels; K tiles in each.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lookonce.placement import LETTERBOX_GREY
from lookonce.training.scenes import Floats, Scenes
from lookonce.training.store import PictureStore

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_MAX_HUE_TURN = 0.25  # radians
_GREY_SHARE = 0.05  # as from a camera at night


def random_colours(count: int, random: np.random.Generator) -> Floats:
    """[N, 3, 4] affine maps of RGB, which vary the hue, saturation, contrast and brightness."""
    turn = random.uniform(-_MAX_HUE_TURN, _MAX_HUE_TURN, count)
    saturation = random.uniform(0.5, 1.5, count) * (random.random(count) >= _GREY_SHARE)
    contrast, brightness = random.uniform(0.7, 1.3, (count, 1, 1)), random.uniform(0.65, 1.35, (count, 1, 1))
    chroma = np.zeros((count, 3, 3))
    chroma[:, 0, 0] = 1
    chroma[:, 1, 1] = chroma[:, 2, 2] = saturation * np.cos(turn)
    chroma[:, 1, 2], chroma[:, 2, 1] = -saturation * np.sin(turn), saturation * np.sin(turn)
    linear = brightness * contrast * np.linalg.inv(_TO_YIQ) @ chroma @ _TO_YIQ
    return np.concatenate([linear, np.broadcast_to(brightness * (1 - contrast) / 2, (count, 3, 1))], axis=2)


def paint(scenes: Scenes, placements: Floats, store: PictureStore, colours: Floats | None) -> Tensor:
    """[N, 3, H, W] in 0..1, channels-last. `placements` says where each picture lies in the store."""

    def on_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array.astype(np.float32)).to(store.device, non_blocking=True)

    (count, tiles), (width, height) = scenes.pictures.shape, scenes.size
    # Each scene's pictures lie one above another in a strip, so that one call samples them all.
    strips = store.fetch(scenes.pictures.ravel()).view(count, -1, store.canvas.width, 3).permute(0, 3, 1, 2)
    strip_size = np.array([strips.shape[3], strips.shape[2]])
    starts, sizes = placements[scenes.pictures, :2], placements[scenes.pictures, 2:4]
    starts[..., 1] += np.arange(tiles) * store.canvas.height
    gain = sizes / scenes.extents
    columns = gain, starts - scenes.origins * gain, starts, starts + sizes
    table = on_device(np.concatenate(columns, axis=2) * np.tile(2 / strip_size, 4) - [0, 0, 1, 1, 1, 1, 1, 1])

    xs, ys = (torch.arange(side, device=store.device) + 0.5 for side in (width, height))
    meeting = on_device(scenes.meeting)[:, None, None]
    tile = (xs > meeting[..., 0]) + 2 * (ys[:, None] > meeting[..., 1])  # [N, H, W]
    first_rows = tiles * torch.arange(count, device=store.device)[:, None, None]
    gain_at, offset_at, low, high = F.embedding(tile + first_rows, table.flatten(0, 1)).split(2, dim=3)
    places = torch.addcmul(offset_at, gain_at, torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=2))
    inside = ((places >= low) & (places <= high)).all(dim=3)[:, None]
    images = F.grid_sample(strips.float(), places, padding_mode="border", align_corners=False) / 255

    if colours is not None:
        maps = on_device(colours)
        images = torch.baddbmm(maps[..., 3:], maps[..., :3], images.flatten(2)).clamp_(0, 1).view(images.shape)
    images = torch.where(inside, images, LETTERBOX_GREY / 255)
    if scenes.blended.any():
        images = images.lerp(images.roll(1, 0), on_device(scenes.blended / 2)[:, None, None, None])
    return images.contiguous(memory_format=torch.channels_last)
