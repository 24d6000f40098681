from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lookonce.yolo import batched_nms, nms
from tests import reference

# Small whole numbers make ties, duplicates, empty boxes and overlaps exactly at the threshold common, and exact.
boxes = st.tuples(*[st.integers(0, 5)] * 4).map(lambda b: (b[0], b[1], b[0] + b[2], b[1] + b[3]))
entries = st.lists(st.tuples(boxes, st.integers(0, 4), st.integers(-1, 1)), max_size=60)


def kept(boxes, scores, groups, threshold, device="cpu"):
    return batched_nms(
        torch.tensor(boxes, dtype=torch.float32, device=device).view(-1, 4),
        torch.tensor(scores, dtype=torch.float32, device=device),
        torch.tensor(groups, dtype=torch.int64, device=device),
        threshold,
    ).tolist()


@settings(max_examples=400)
@given(entries, st.sampled_from([0, 0.125, 0.25, 0.5, 1]), st.sampled_from([1, 7, 1 << 18]))
def test_it_is_greedy_nms_whatever_the_block_size(device, entries, threshold, pairs_per_block):
    columns = [[entry[part] for entry in entries] for part in range(3)]
    expected = sorted(reference.greedy_nms(*columns, threshold), key=columns[2].__getitem__)
    with patch.object(nms, "PAIRS_PER_BLOCK", pairs_per_block):
        assert kept(*columns, threshold, device) == expected


@pytest.mark.parametrize("length", [3, 1500])
def test_a_dropped_box_drops_nothing_along_a_chain(device, length):
    chain = [(3 * at, 0, 3 * at + 10, 10) for at in range(length)]  # each overlaps only its neighbours enough
    assert kept(chain, range(length, 0, -1), [0] * length, 0.45, device) == list(range(0, length, 2))


def test_there_is_no_cap_on_boxes(device):
    apart = [(2 * at, 0, 2 * at + 1, 1) for at in range(6000)]
    assert kept(apart, [1] * 6000, [0] * 6000, 0.45, device) == list(range(6000))
