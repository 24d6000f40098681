"""YOLO's head decodes, NMS and losses as plain tensor functions, for CPU and CUDA tensors."""

from lookonce.yolo.boxes import Truth
from lookonce.yolo.grid import GridFormat, decode_grid, detect_grid
from lookonce.yolo.grid_loss import GridLoss, GridTargets, encode_grid, grid_loss
from lookonce.yolo.nms import batched_nms
from lookonce.yolo.region import decode_region, detect_region
from lookonce.yolo.region_loss import region_loss
from lookonce.yolo.selection import Boxes, Candidates, Selection, select

__all__ = [
    "Boxes",
    "Candidates",
    "GridFormat",
    "GridLoss",
    "GridTargets",
    "Selection",
    "Truth",
    "batched_nms",
    "decode_grid",
    "decode_region",
    "detect_grid",
    "detect_region",
    "encode_grid",
    "grid_loss",
    "region_loss",
    "select",
]
