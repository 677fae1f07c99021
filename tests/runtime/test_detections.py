"""Suppression, in the graph and on the host, against a plain loop."""

import numpy as np
import pytest

from tests.readers.darknet.by_hand import suppress
from trtstudio.build.engine import build_engine
from trtstudio.ir.builder import GraphBuilder, empty_model
from trtstudio.ir.nms import ROUNDS, nms, pair_count
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.detections import engine_nms_holds, final_boxes, leave_to_the_host
from trtstudio.runtime.images import Placement
from trtstudio.runtime.placing import find_detections
from trtstudio.runtime.runners.onnxruntime import OnnxRunner
from trtstudio.runtime.runners.tensorrt import EngineRunner
from trtstudio.runtime.spec import Detector, SizeRange, TaskSpec, TensorSpec
from trtstudio.runtime.tasks.detect import boxes_agree

BATCH = SizeRange(1, 2, 4)


def candidates(*images):
    rows = np.float32([rows[np.argsort(-rows[:, 4:].max(1), kind="stable")] for rows in map(np.float32, images)])
    return {"best": rows[..., 4:].max(2), "candidates": rows}


def scene(boxes, classes, passing, seed=0):
    """Scores come in steps of 0.01, so that many are equal, as in FP16."""
    rng = np.random.default_rng(seed)
    scores = np.zeros(boxes * classes)
    scores[rng.choice(len(scores), passing, replace=False)] = rng.integers(26, 60, passing) / 100
    return np.hstack([rng.random((boxes, 2)), rng.uniform(0.3, 0.6, (boxes, 2)), scores.reshape(boxes, classes)])


def graph_for(outputs, detector, batch=BATCH):
    model, sample = empty_model(), outputs["candidates"].shape[1:]
    graph, spec = GraphBuilder(model.graph), TensorSpec("candidates", "float32", (batch, *sample))
    boxes = nms(graph, graph.input(spec), sample[0], detector)
    graph.output(boxes, TensorSpec("boxes", "float32", (batch, pair_count(sample[0], detector), 7)))
    return model.SerializeToString(), [spec]


def from_graph(outputs, detector):
    return OnnxRunner(graph_for(outputs, detector)[0]).run(outputs)


def assert_darknets(found, outputs, detector):
    for rows, given in zip(found, outputs["candidates"], strict=True):
        kept = suppress(given.tolist(), exponent=detector.distance_exponent)
        wanted = [(score, number, x - w / 2, y - h / 2, x + w / 2, y + h / 2) for number, score, (x, y, w, h) in kept]
        np.testing.assert_allclose(sorted(np.roll(rows, 2, 1).tolist()), sorted(wanted), atol=1e-6)
        assert (np.diff(rows[:, 4]) <= 0).all() and 0 < len(rows) < (given[:, 4:] > 0.25).sum()


@pytest.mark.parametrize("exponent", [None, 0.6, 1.0])
@pytest.mark.parametrize(("boxes", "classes", "passing"), [(30, 2, 50), (300, 1, 100), (300, 12, 250)])
def test_the_graph_alone_gives_darknets_boxes(boxes, classes, passing, exponent):
    detector = Detector(classes, distance_exponent=exponent)
    outputs = candidates(scene(boxes, classes, passing), scene(boxes, classes, passing - 10, seed=1))
    assert_darknets(final_boxes(from_graph(outputs, detector), detector), outputs, detector)
    assert_darknets(final_boxes(outputs, detector), outputs, detector)


def test_tensorrt_builds_it_for_a_range_of_batches():
    assert len(build_engine(*graph_for(candidates(scene(300, 12, 9)), Detector(12, distance_exponent=0.6))))


@pytest.mark.gpu
@pytest.mark.parametrize(("exponent", "batch"), [(None, 1), (0.6, 1), (None, 2), (0.6, BATCH)])
def test_the_engine_alone_gives_darknets_boxes(exponent, batch):
    detector, scenes = Detector(12, distance_exponent=exponent), [scene(300, 12, 250), scene(300, 12, 240, seed=1)]
    with EngineRunner(build_engine(*graph_for(candidates(*scenes), detector, batch)), open_gpu()) as engine:
        for size in (1, 2) if batch == BATCH else (batch,):
            outputs = candidates(*scenes[:size])
            assert_darknets(final_boxes(engine.run(outputs), detector), outputs, detector)


def test_a_suppression_that_keeps_everything_is_found_out_whatever_the_threshold():
    outputs, detector = candidates(scene(300, 12, 250)), Detector(12, score_threshold=0.99)
    outputs |= from_graph(outputs, detector)
    assert engine_nms_holds(outputs, detector)
    outputs["boxes"][..., 6] = 1
    assert not engine_nms_holds(outputs, detector)
    leave_to_the_host(outputs)
    assert_darknets(final_boxes(outputs, Detector(12)), outputs, detector)


def test_the_host_takes_over_a_crowded_image():
    outputs, detector = candidates(scene(150, 6, 40), scene(150, 6, 600), scene(150, 6, 60)), Detector(6)
    assert_darknets(final_boxes(outputs | from_graph(outputs, detector), detector), outputs, detector)


@pytest.mark.parametrize("length", range(2, ROUNDS + 4))
def test_a_chain_of_any_length_keeps_every_other_box(length):
    chain = [[0.1 * place, 0.5, 0.4, 0.4, 0.9 - 0.02 * place] for place in range(length)]
    outputs, detector = candidates([*chain, [0, 0, 0, 0, 0]]), Detector(1)
    outputs |= from_graph(outputs, detector)
    assert (outputs["boxes"][..., 6] == 0.5).any() == (length > ROUNDS)
    assert final_boxes(outputs, detector)[0][:, 4] == pytest.approx([box[4] for box in chain[::2]])


def test_a_box_keeps_each_class_that_passes_and_is_placed_unclipped():
    outputs = candidates([[0.1, 0.5, 0.4, 0.2, 0.5, 0.25, 0.75]], [[0.1, 0.5, 0.4, 0.2, 0.1, 0, 0]])
    for given in (outputs, from_graph(outputs, Detector(3))):
        task, where = TaskSpec("detect", ("cat",), detector=Detector(3)), (Placement(0, -50, 200, 200), (200, 100))
        found, none = (find_detections(given, task, *where, rows) for rows in final_boxes(given, Detector(3)))
        assert [(box.class_id, box.label, box.score) for box in found] == [(2, "2", 0.75), (0, "cat", 0.5)]
        assert found[0].box == found[1].box == pytest.approx((-20, 30, 60, 70)) and none == ()


def test_a_box_that_is_inside_out_agrees_with_itself_and_with_no_other():
    outputs, moved = (candidates([[x, 0.5, -0.4, 0.2, 0.9], [0.5, 0.5, 0.1, 0.1, 0]]) for x in (0.3, 0.6))
    assert boxes_agree([outputs], [outputs], Detector(1)).holds
    assert not boxes_agree([outputs], [moved], Detector(1)).holds
