"""Scaling for frames that NVDEC leaves on the card."""

import torch
from torch.utils.dlpack import from_dlpack

from lookonce.kernels.colour import yuv_to_input
from lookonce.placement import Canvas, Scaled
from lookonce.video.pictures import Picture, Scaler

_FULL_RANGE = 2
_BT_601 = (0.299, 0.114)
# Red's and blue's shares of the luma, by H.273 code. As in FFmpeg, an untagged picture is taken for BT.601.
_SHARES = {1: (0.2126, 0.0722), 2: _BT_601, 5: _BT_601, 6: _BT_601, 9: (0.2627, 0.0593)}


class GpuScaler(Scaler):
    """Any other frame, and a rare kind that the kernel doesn't know, is scaled on the CPU."""

    def __init__(self, canvas: Canvas, gpu: int) -> None:
        """Make it in the thread that will decode: this gives the thread the CUDA context that FFmpeg needs."""
        super().__init__(canvas)
        torch.cuda.set_device(gpu)
        torch.cuda.current_stream().query()

    def __call__(self, picture: Picture) -> Scaled:
        frame = picture.frame
        on_card = (
            frame.format.name == "cuda" and frame.sw_format and frame.sw_format.name in ("nv12", "p010le", "p016le")
        )
        if not on_card or frame.colorspace not in _SHARES:
            return super().__call__(picture)
        luma, chroma = (from_dlpack(plane.__dlpack__()) for plane in frame.planes)
        if frame.interlaced_frame:
            luma, chroma = luma[::2], chroma[::2]
        at = self.canvas.place(*picture.size)
        shares, full_range = _SHARES[frame.colorspace], frame.color_range == _FULL_RANGE
        try:  # on the default stream, where FFmpeg fills and reuses its surfaces, so nothing else need order them
            return Scaled(yuv_to_input(luma, chroma, at, shares, full_range, picture.orientation), at)
        except torch.OutOfMemoryError:
            return super().__call__(picture)
