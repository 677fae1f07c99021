import numpy as np
import pytest

from tests.readers.darknet.by_hand import suppress
from trtstudio.runtime.detections import detect
from trtstudio.runtime.pictures import Placement
from trtstudio.runtime.spec import Detector

UNIT = Placement(0, 0, 1, 1)


def detected(rows, detector, labels=(), placement=UNIT):
    rows = np.float32(rows)
    rows = rows[np.argsort(-rows[:, 4:].max(1))]
    return detect(rows[:, 4:].max(1), rows, detector, labels, placement)


@pytest.mark.parametrize("exponent", [None, 0.6, 1.0])
@pytest.mark.parametrize(("boxes", "classes"), [(30, 2), (250, 1), (150, 12)])
def test_suppression_is_darknets(boxes, classes, exponent):
    rng = np.random.default_rng(boxes)
    rows = np.float32(
        np.hstack([rng.random((boxes, 2)), rng.uniform(0.3, 0.6, (boxes, 2)), rng.random((boxes, classes)) ** 3])
    )
    wanted = suppress(rows.tolist(), exponent=exponent)
    found = detected(rows, Detector(classes, distance_exponent=exponent))
    assert [(box.class_id, box.score) for box in found] == [item[:2] for item in wanted]
    assert 0 < len(found) < (rows[:, 4:] > 0.25).sum()


def test_a_suppressed_box_suppresses_nothing():
    chain = [[0.3 + 0.1 * place, 0.5, 0.4, 0.4, 0.9 - 0.1 * place] for place in range(3)]
    assert [box.score for box in detected(chain, Detector(1))] == pytest.approx([0.9, 0.7])


def test_a_box_keeps_each_class_that_passes_and_is_placed_unclipped():
    one, other = detected([[0.1, 0.5, 0.4, 0.2, 0.5, 0.25, 0.75]], Detector(3), ["cat"], Placement(0, -50, 200, 200))
    assert [(box.class_id, box.label, box.score) for box in (one, other)] == [(2, "2", 0.75), (0, "cat", 0.5)]
    assert one.box == other.box == pytest.approx((-20, 30, 60, 70))
    assert detected([[0.1, 0.5, 0.4, 0.2, 0.1]], Detector(1)) == ()
