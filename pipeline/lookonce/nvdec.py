"""Whether video is decoded on the GPU that runs the network."""

import ctypes

import torch

from lookonce.engines import why_no_kernels
from lookonce.errors import UsageError


def decoding_gpu(decoder: str, device: torch.device) -> int | None:
    """The index of the card to decode on, or None for the CPU."""
    obstacle = None if decoder == "cpu" else _obstacle(device)
    if obstacle and decoder == "nvdec":
        raise UsageError(f"cannot use decoder nvdec: {obstacle}")
    return None if obstacle or decoder == "cpu" else device.index


def _obstacle(device: torch.device) -> str | None:
    if device.type != "cuda":
        return "the network does not run on a GPU"
    try:
        ctypes.CDLL("libnvcuvid.so.1")
    except OSError:
        return "the driver's libnvcuvid is missing; a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility,video"
    return why_no_kernels(device)
