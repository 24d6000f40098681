import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lookonce.yolo import Selection, decode_region, detect_region, select
from tests import reference

ANCHORS = [(1.3, 1.7), (3.1, 2.2), (2.4, 4.9)]
MODES = [
    {"threshold_on": on, "rank_by": by, "class_agnostic": agnostic, "multi_label": multi}
    for on, by, agnostic, multi in itertools.product(*[["score", "objectness"]] * 2, *[[False, True]] * 2)
]
ODD_VALUES = [math.nan, math.inf, -math.inf, 3e38, -3e38, 1e4, -1e4, 90.0]


@st.composite
def outputs(draw, odd_values=()):
    random = torch.Generator().manual_seed(draw(st.integers(0, 2**32)))
    images, classes, rows, columns = (draw(st.integers(low, high)) for low, high in [(0, 3), (1, 4), (1, 4), (1, 5)])
    output = torch.randn(images, len(ANCHORS), 5 + classes, rows, columns, generator=random)
    output[:, :, 2:4] *= 0.4
    if draw(st.booleans()):  # many exact ties in score and objectness
        output[:, :, 4:] = output[:1, :1, 4:, :1, :2].repeat(1, 1, 1, 1, 3)[..., :columns]
    for value in odd_values:
        output[torch.rand(output.shape, generator=random) < 0.01] = value
    return output.flatten(1, 2)


def by_image(found, images):
    rows = list(zip(*(column.tolist() for column in found), strict=True))
    assert [row[0] for row in rows] == sorted(row[0] for row in rows)
    return [[reference.Found(tuple(row[1]), *row[2:]) for row in rows if row[0] == image] for image in range(images)]


def assert_close(actual, expected):
    assert [[found.class_id for found in image] for image in actual] == [[f.class_id for f in i] for i in expected]
    for ours, theirs in zip(itertools.chain(*actual), itertools.chain(*expected), strict=True):
        assert (*ours.box, ours.score) == pytest.approx((*theirs.box, theirs.score), rel=1e-4, abs=1e-5)


@given(outputs(ODD_VALUES), st.sampled_from([0.01, 0.3]))
def test_the_decode_matches_the_loops_on_nan_and_huge_logits(device, output, least):
    candidates = decode_region(output.to(device), torch.tensor(ANCHORS), least)
    expected = [
        (image, *box, objectness, *scores)
        for image, one in enumerate(output.tolist())
        for box, objectness, scores in reference.decode(one, ANCHORS)
        if objectness > least
    ]
    table = torch.column_stack(list(candidates)).cpu()
    assert table.isfinite().all()
    torch.testing.assert_close(table, torch.tensor(expected).view(table.shape), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: "-".join(map(str, mode.values())))
@settings(max_examples=30)
@given(outputs(ODD_VALUES), st.sampled_from([0, 0.005, 0.25, 0.6]), st.sampled_from([0.1, 0.45, 0.8]))
def test_the_selection_matches_the_loops_exactly_ties_included(device, mode, output, threshold, nms_iou):
    selection = Selection(threshold=threshold, nms_iou=nms_iou, **mode)
    candidates = decode_region(output.to(device), torch.tensor(ANCHORS))
    rows = list(zip(*(column.tolist() for column in candidates), strict=True))
    expected = [
        reference.select([(tuple(row[1]), *row[2:]) for row in rows if row[0] == image], selection)
        for image in range(len(output))
    ]
    assert by_image(select(candidates, selection), len(output)) == expected


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: "-".join(map(str, mode.values())))
def test_a_whole_batch_matches_the_loops_and_each_image_alone(device, mode):
    output = torch.randn(3, 3 * 9, 7, 11, generator=torch.Generator().manual_seed(1))
    output[1, 4::9] = -20  # an empty image between two busy ones
    selection, anchors = Selection(threshold=0.2, **mode), torch.tensor(ANCHORS)
    together = by_image(detect_region(output.to(device), anchors, selection), 3)
    assert [bool(image) for image in together] == [True, False, True]
    assert_close(together, reference.detect(output.tolist(), ANCHORS, selection))
    assert_close(together, [by_image(detect_region(one[None], anchors, selection), 1)[0] for one in output])


def test_a_worked_example_on_a_grid_that_is_not_square():
    output = torch.full((1, 7, 2, 4), -20.0)
    output[0, :, 1, 2] = torch.tensor([0, 0, math.log(2), 0, 0, 0, math.log(3)])
    found = detect_region(output, torch.tensor([[1.0, 0.5]]))
    assert found.boxes[0].tolist() == pytest.approx([0.375, 0.625, 0.875, 0.875])
    assert (found.scores.tolist(), found.class_ids.tolist()) == (pytest.approx([0.375]), [1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_it_works_in_float32_whatever_the_network_does(device, dtype):
    output = torch.randn(2, 3 * 9, 5, 5, generator=torch.Generator().manual_seed(2)).to(device, dtype)
    packed = output.contiguous(memory_format=torch.channels_last)
    anchors = torch.tensor(ANCHORS)
    assert_close(by_image(detect_region(packed, anchors), 2), by_image(detect_region(output.float(), anchors), 2))


def test_an_output_that_does_not_fit_the_anchors_is_refused():
    with pytest.raises(ValueError, match=r"\[1, 125, 13, 13\]"):
        detect_region(torch.zeros(1, 125, 13, 13), torch.tensor(ANCHORS))
