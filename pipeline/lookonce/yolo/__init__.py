"""YOLO's head decode and NMS as plain tensor functions, for CPU and CUDA tensors."""

from lookonce.yolo.nms import batched_nms
from lookonce.yolo.region import decode_region, detect_region
from lookonce.yolo.selection import Boxes, Candidates, Selection, select

__all__ = ["Boxes", "Candidates", "Selection", "batched_nms", "decode_region", "detect_region", "select"]
