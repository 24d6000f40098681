import json
from fractions import Fraction
from pathlib import Path
from subprocess import run
from sys import executable

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookonce.detections import Detections
from lookonce.training.annotations import Labelled
from lookonce.training.datasets import Example
from lookonce.training.scores import score
from tests import reference
from tests.commands import lookonce
from tests.labelled import write_voc

boxes = st.tuples(*[st.integers(0, 2)] * 2, *[st.integers(2, 4)] * 2).map(lambda b: (*b[:2], b[0] + b[2], b[1] + b[3]))
objects = st.lists(st.tuples(st.sampled_from("ab"), boxes, st.booleans()), max_size=4)
detections = st.lists(st.tuples(st.sampled_from("abc"), boxes, st.integers(1, 99)), max_size=6)


def scored(pictures, threshold=0.5):
    examples = [
        Example(Path(), (8, 8), [Labelled(label, tuple(end / 8 for end in box), hard) for label, box, hard in truth])
        for truth, _ in pictures
    ]
    found = [sorted(each, key=lambda row: -row[2]) for _, each in pictures]
    found = [
        Detections(
            np.float32([row[1] for row in each]),
            np.float32([row[2] / 100 for row in each]),
            None,
            [row[0] for row in each],
        )
        for each in found
    ]
    return score(examples, found, ["a", "b"], threshold)


def slow_average_precision(pictures, label):
    wanted = sum(name == label and not hard for truth, _ in pictures for name, _, hard in truth)
    found = [(rank, at, box) for at, (_, each) in enumerate(pictures) for name, box, rank in each if name == label]
    taken, curve, hits, misses = set(), [], 0, 0
    for _, at, box in sorted(found, key=lambda row: -row[0]):
        truth = [
            (reference.iou(box, row[1]), index, row[2]) for index, row in enumerate(pictures[at][0]) if row[0] == label
        ]
        overlap, index, hard = max(truth, key=lambda row: row[0], default=(0, 0, False))
        if overlap >= 0.5 and hard:
            continue
        if overlap >= 0.5 and (at, index) not in taken:
            taken.add((at, index))
            hits += 1
        else:
            misses += 1
        curve.append((Fraction(hits, wanted), hits / (hits + misses)))

    def precision_at(recall):
        return max((precision for reached, precision in curve if reached >= recall), default=0)

    eleven_point = sum(precision_at(Fraction(tenth, 10)) for tenth in range(11)) / 11
    return wanted, eleven_point, sum(precision_at(Fraction(hit + 1, wanted)) for hit in range(wanted)) / wanted


@given(st.lists(st.tuples(objects, detections), min_size=1, max_size=5))
def test_average_precision_matches_the_loops(pictures):
    classes = scored(pictures).classes
    assert set(classes) == {label for truth, _ in pictures for label, _, hard in truth if not hard}
    for label, figures in classes.items():
        assert figures == pytest.approx(slow_average_precision(pictures, label))


def test_a_worked_example():
    here, there, hard = (0, 0, 2, 2), (4, 4, 6, 6), (0, 4, 2, 6)
    truth = [("a", here, False), ("a", there, False), ("a", hard, True)]
    scores = scored([(truth, [("a", here, 92), ("a", hard, 82), ("a", here, 72), ("a", there, 42), ("a", there, 22)])])
    # A hit, one passed over, a repeat, a hit: precision 1 up to half the recall, then 2/3.
    assert scores.map_11_point == pytest.approx((6 + 5 * 2 / 3) / 11)
    assert scores.map_all_point == pytest.approx((1 + 2 / 3) / 2)
    assert scores.at_threshold == (0.5, 0.5, 0.5)
    assert scores.best_f1 == pytest.approx((0.25, 2 / 3, 1))


def test_classes_that_the_model_lacks_are_named(tmp_path):
    assert (
        "is labelled 'blue', but the model's classes are aeroplane"
        in lookonce("eval", "--data", write_voc(tmp_path, test=range(2)), status=2).stderr
    )


def test_the_published_and_the_bundled_figures_hold(shared_data, tmp_path):
    for name in ("unpack", "test.tar.gz"):  # it unpacks the archives beside it
        (tmp_path / name).symlink_to(shared_data / "voc" / name)
    run([executable, tmp_path / "unpack", tmp_path], check=True)
    lite = "--model", shared_data / "models/yolo-lite-voc.weights", "--labels", "voc", "--resize", "stretch"
    scores = json.loads(lookonce("eval", "--data", tmp_path, "--split", "test", "--json", *lite).stdout)
    assert scores["map_11_point"] == pytest.approx(0.327, abs=0.007)
    assert (scores["pictures"], len(scores["classes"])) == (1000, 20)
    assert json.loads(lookonce("eval", "--data", tmp_path, "--json").stdout)["map_11_point"] > 0.7
