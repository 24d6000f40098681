import math
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lookonce.yolo import batched_nms, nms
from lookonce.yolo.boxes import iou
from tests import reference

# Small whole numbers make ties, duplicates, empty boxes and overlaps exactly at the threshold common, and exact.
boxes = st.tuples(*[st.integers(0, 5)] * 4).map(lambda b: (b[0], b[1], b[0] + b[2], b[1] + b[3]))
entries = st.lists(st.tuples(boxes, st.integers(0, 4), st.sampled_from([-1, 0, 2**60])), max_size=60)


def kept(boxes, scores, groups, threshold, device="cpu"):
    return batched_nms(
        torch.tensor(boxes, dtype=torch.float32, device=device).view(-1, 4),
        torch.tensor(scores, dtype=torch.float32, device=device),
        torch.tensor(groups, dtype=torch.int64, device=device),
        threshold,
    ).tolist()


@settings(max_examples=400)
@given(entries, st.sampled_from([0, 0.125, 0.25, 0.5, 1]), st.sampled_from([1, 7, 1024]))
def test_it_is_greedy_nms_whatever_the_block_size(device, entries, threshold, boxes_per_block):
    columns = [[entry[part] for entry in entries] for part in range(3)]
    expected = sorted(reference.greedy_nms(*columns, threshold), key=columns[2].__getitem__)
    with patch.object(nms, "BOXES_PER_BLOCK", boxes_per_block):
        assert kept(*columns, threshold, device) == expected


@pytest.mark.parametrize("length", [3, 1500])
def test_a_dropped_box_drops_nothing_along_a_chain(device, length):
    chain = [(3 * at, 0, 3 * at + 10, 10) for at in range(length)]  # each overlaps only its neighbours enough
    assert kept(chain, range(length, 0, -1), [0] * length, 0.45, device) == list(range(0, length, 2))


def test_there_is_no_cap_on_boxes(device):
    apart = [(2 * at, 0, 2 * at + 1, 1) for at in range(6000)]
    assert kept(apart, [1] * 6000, [0] * 6000, 0.45, device) == list(range(6000))


@given(st.integers(0, 2**32), st.sampled_from([1e-3, 1, 1e4]), st.sampled_from([-1e4, -1, 0, 30]), st.booleans())
def test_no_pair_is_missed_that_is_above_the_threshold_by_the_last_bit(seed, scale, offset, nested):
    start, width, shift = torch.rand(3, generator=torch.Generator().manual_seed(seed)).tolist()
    moved = start + shift * width  # level in y, so that the cores only just meet in x
    pair = (
        torch.tensor([[start, 0, start + width, 1], [moved, 0, (start if nested else moved) + width, 1]]) + offset
    ) * scale
    for boxes in (pair, pair[:, [1, 0, 3, 2]]):
        overlap = iou(*boxes)
        assert kept(boxes.tolist(), [2, 1], [0, 0], overlap.item()) == [0, 1]
        if overlap > 0:
            assert kept(boxes.tolist(), [2, 1], [0, 0], overlap.nextafter(torch.tensor(0.0)).item()) == [0]


def test_boxes_that_are_not_sound_touch_nothing_and_a_nan_score_is_the_worst():
    odd = [(0, 0, math.nan, 2), (0, 0, math.inf, 2), (-math.inf, 0, math.inf, 2), (2, 2, 0, 0), (2, 0, 0, 2)]
    boxes, scores = [*odd, *[(0, 0, 2, 2)] * 3], [9, 8, 7, 6, 5, math.nan, 1, 1]
    for threshold in (0, 0.45):
        assert kept(boxes, scores, [0] * 7 + [1], threshold) == [0, 1, 2, 3, 4, 6, 7]
    with pytest.raises(ValueError, match=r"got -0\.5"):
        kept(boxes, scores, [0] * 8, -0.5)
