import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lookonce.yolo import GridFormat, Truth, encode_grid, grid_loss, region_loss
from tests import reference

ANCHORS = [(0.6, 0.9), (2.0, 1.5), (4.0, 4.5)]
GRIDS = [GridFormat(side=3, classes=3, **form) for form in ({}, {"sqrt": False, "boxes": 3}, {"layout": "cells"})]


def random_truth(images, count, random):
    ends = torch.rand(count, 2, 2, generator=random).sort(dim=1).values
    owners, class_ids = (torch.randint(limit, (count,), generator=random) for limit in (images, 3))
    return Truth(owners, ends.flatten(1), class_ids, torch.rand(count, generator=random) < 0.2)


def moved(truth, device):
    return Truth(*(column.to(device) for column in truth))


def rows(truth):
    return list(zip(*(column.tolist() for column in truth), strict=True))


@given(st.integers(0, 2**32), st.integers(1, 3), st.integers(0, 9))
def test_the_region_loss_matches_the_loops(device, seed, images, count):
    random = torch.Generator().manual_seed(seed)
    output, truth = torch.randn(images, 3 * 8, 5, 7, generator=random) * 0.6, random_truth(images, count, random)
    loss = region_loss(output.to(device), torch.tensor(ANCHORS, device=device), moved(truth, device))
    assert loss.item() == pytest.approx(reference.region_loss(output.tolist(), ANCHORS, rows(truth)), rel=1e-4)


@given(st.integers(0, 2**32), st.sampled_from(GRIDS), st.integers(0, 14), st.sampled_from([0.05, 0.65, 1]))
def test_the_grid_loss_matches_the_loops(device, seed, grid, count, spare_iou):
    random = torch.Generator().manual_seed(seed)
    output = torch.randn(2, 9 * (3 + 5 * grid.boxes), generator=random) * 0.3 + 0.5
    truth = random_truth(2, count, random)
    loss = grid_loss(output.to(device), encode_grid(moved(truth, device), 2, 3), grid, spare_iou)
    expected = [
        reference.grid_loss(
            values, [row[1:3] for row in rows(truth) if row[0] == image and not row[3]], grid, spare_iou
        )
        for image, values in enumerate(output.tolist())
    ]
    assert [part.item() for part in loss] == pytest.approx(torch.tensor(expected).mean(0).tolist(), rel=1e-3, abs=1e-3)


def test_a_worked_example_of_the_grid_loss():
    # On a 2x2 grid, an object of 0.36 x 0.16 is centred at (0.75, 0.25). A second in that cell is left out.
    boxes = torch.tensor([[0.57, 0.17, 0.93, 0.33], [0.6, 0.1, 0.7, 0.2]])
    targets = encode_grid(Truth(torch.tensor([0, 0]), boxes, torch.tensor([1, 0]), torch.zeros(2).bool()), 1, 2)
    assert targets.present.tolist() == [[False, True, False, False]]
    assert targets.class_ids[0, 1] == 1
    assert [*targets.offsets[0, 1], *targets.sizes[0, 1]] == pytest.approx([0.5, 0.5, 0.36, 0.16])

    class_values, confidences, coordinates = torch.zeros(4, 2), torch.zeros(4, 2), torch.zeros(4, 2, 4)
    class_values[1], class_values[2] = torch.tensor([0.2, 0.7]), 9  # no object, so cell 2's are not judged
    confidences[1], confidences[3, 0] = torch.tensor([0.4, 0.75]), 0.2
    # The second box, 0.09 x 0.16, lies inside the object for an IoU of 0.25. The first has less.
    coordinates[1] = torch.tensor([[0.5, 0.5, 0.1, 0.1], [0.6, 0.5, 0.3, 0.4]])
    output = torch.cat([block.flatten() for block in (class_values, confidences, coordinates)])[None]
    loss = grid_loss(output, targets, GridFormat(side=2, classes=2))
    assert loss.coordinates == pytest.approx(5 * (0.1**2 + 0.3**2))
    assert loss.confidence == pytest.approx((0.75 - 0.25) ** 2 + 0.5 * (0.4**2 + 0.2**2))
    assert loss.classes == pytest.approx(0.2**2 + 0.3**2)
    assert loss.total == pytest.approx(0.5 + 0.35 + 0.13)


@pytest.mark.parametrize("value", [0.0, 50.0, -50.0])
def test_gradients_are_finite_at_the_extremes(value):
    truth = random_truth(1, 4, torch.Generator().manual_seed(0))
    output = torch.full((1, 24, 5, 7), value, requires_grad=True)
    region_loss(output, torch.tensor(ANCHORS), truth).backward()
    assert output.grad.isfinite().all()
    for grid in GRIDS:
        output = torch.full((1, 9 * (3 + 5 * grid.boxes)), value, requires_grad=True)
        grid_loss(output, encode_grid(truth, 1, 3), grid).total.backward()
        assert output.grad.isfinite().all()
