"""Each head's decoding inside the graph, against the formulas worked out cell by cell."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.readers.darknet.by_hand import sigmoid, softmax, suppress
from tests.readers.darknet.kit import cfg_text, noise, scan, write
from trtstudio.build.engine import build_engine
from trtstudio.core.options import Options
from trtstudio.readers import open_model
from trtstudio.rewrite.decode import add_decoding, decode_reference
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.detections import MAX_CANDIDATES, final_boxes, is_crowded
from trtstudio.runtime.runners.onnxruntime import OnnxRunner
from trtstudio.runtime.runners.tensorrt import EngineRunner
from trtstudio.runtime.spec import Detector, TaskSpec

HEIGHT, WIDTH, CLASSES = 16, 24, 3
ANCHORS = [(3, 4), (6, 5), (9, 12)]
YOLO, GAUSSIAN = {"kind": "yolo", "mask": [2, 0]}, {"kind": "Gaussian_yolo", "mask": [1, 2]}
NETWORKS = {
    "yolo": [YOLO, {"kind": "yolo", "mask": [1], "scale_x_y": 1.2, "stride": 8}],
    "new_coords": [YOLO | {"new_coords": 1, "scale_x_y": 2}],
    "gaussian": [GAUSSIAN | {"scale_x_y": 1.1}],
    "region": [{"kind": "region", "softmax": 1}],
    "region with raw classes": [{"kind": "region", "fork": "alexeyab"}],
    "region with a sigmoid": [{"kind": "region", "fork": "pjreddie"}],
    "mixed": [GAUSSIAN | {"yolo_point": "left_top"}, YOLO, GAUSSIAN | {"yolo_point": "right_bottom", "stride": 8}],
}


def values_of(head):
    return (9 if head["kind"] == "Gaussian_yolo" else 5) + CLASSES


def lowered_network(folder, heads, batch=2):
    layers, blocks = "[empty]", []
    for seed, head in enumerate(heads):
        filters, stride = len(head.get("mask", ANCHORS)) * values_of(head), head.get("stride", 4)
        keys = " ".join(
            f"{key}={value}".replace(" ", "") for key, value in head.items() if key not in ("kind", "stride", "fork")
        )
        layers += f" [route] layers=0 [conv] filters={filters} stride={stride} "
        layers += f"activation={'logistic' if 'new_coords' in head else 'linear'} [{head['kind']}] classes={CLASSES} "
        layers += "num=3 anchors=3,4,6,5,9,12 " + keys.replace("[", "").replace("]", "")
        blocks += [noise(filters, seed=seed), noise(filters, 3, seed=seed) / 2]
    options = Options(batch=batch, values={"darknet": heads[0]["fork"]} if "fork" in heads[0] else {})
    return open_model(write(folder, cfg_text((3, HEIGHT, WIDTH), layers), *blocks)).lower(options)


def cells_by_hand(raw, head):
    _, rows, columns = raw.shape
    squash = (lambda value: value) if "new_coords" in head else sigmoid
    scale, count = head.get("scale_x_y", 1), values_of(head)
    for place, anchor in enumerate(head.get("mask", range(3))):
        for row, column in np.ndindex(rows, columns):
            cell = np.float64(raw[place * count : (place + 1) * count, row, column])
            certainty = 1
            if head["kind"] == "Gaussian_yolo":
                certainty, cell = 1 - np.mean(sigmoid(cell[[1, 3, 5, 7]])), np.delete(cell, [1, 3, 5, 7])
            x = (column + scale * squash(cell[0]) - (scale - 1) / 2) / columns
            y = (row + scale * squash(cell[1]) - (scale - 1) / 2) / rows
            w, h = (4 * t * t if "new_coords" in head else math.exp(t) for t in cell[2:4])
            w *= ANCHORS[anchor][0] / (columns if head["kind"] == "region" else WIDTH)
            h *= ANCHORS[anchor][1] / (rows if head["kind"] == "region" else HEIGHT)
            shift = {"left_top": 0.5, "right_bottom": -0.5}.get(head.get("yolo_point"), 0)
            is_raw = head.get("fork") == "alexeyab"
            classes = softmax(cell[5:]) if "softmax" in head else cell[5:] if is_raw else squash(cell[5:])
            yield [x + shift * w, y + shift * h, w, h, *(classes * squash(cell[4]) * certainty)]


def decoded(folder, heads):
    """The graph with its decoding, its input, the heads' inputs, and every cell of each picture by hand."""
    lowered, x = lowered_network(folder, heads), {"input": noise(2, 3, HEIGHT, WIDTH)}
    raw = OnnxRunner(lowered.model.SerializeToString()).run(x)
    pairs = list(zip(raw.values(), heads, strict=True))
    cells = [[cell for maps, head in pairs for cell in cells_by_hand(maps[row], head)] for row in range(2)]
    add_decoding(replace(lowered, task=TaskSpec("detect", detector=lowered.detector)))
    return lowered, x, raw, np.array(cells)


def assert_decoded(outputs, cells, tolerance):
    for row, expected in enumerate(cells):
        assert sorted(outputs["cells"][row]) == list(range(len(expected)))
        ordered = expected[outputs["cells"][row]]
        np.testing.assert_allclose(outputs["candidates"][row], ordered, tolerance, tolerance)
        np.testing.assert_allclose(outputs["best"][row], ordered[:, 4:].max(1), tolerance, tolerance)
        assert (np.diff(outputs["best"][row]) <= 0).all()


@pytest.mark.parametrize("name", NETWORKS)
def test_decoding(tmp_path, name):
    lowered, x, raw, cells = decoded(tmp_path, NETWORKS[name])
    graph = lowered.model.SerializeToString()
    outputs = OnnxRunner(graph).run(x)
    assert_decoded(outputs, cells, 1e-5)
    assert_decoded(decode_reference(raw, lowered.heads, lowered.image, lowered.detector), cells, 1e-5)
    wanted = [(score, number) for number, score, _ in suppress(cells[1])]
    assert wanted
    np.testing.assert_allclose(final_boxes(outputs, lowered.detector)[1][:, 4:], wanted, atol=1e-5)
    assert len(build_engine(graph))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["new_coords", "region", "mixed"])
def test_decoding_in_the_engine(tmp_path, name):
    lowered, x, _, cells = decoded(tmp_path, NETWORKS[name])
    with EngineRunner(build_engine(lowered.model), open_gpu()) as engine:
        assert_decoded(engine.run(x), cells, 1e-2)


def test_only_the_best_cells_leave_the_graph(tmp_path):
    lowered, x, _, cells = decoded(tmp_path, [{"kind": "yolo", "mask": [0, 1, 2], "stride": 1}])
    best = OnnxRunner(lowered.model.SerializeToString()).run(x)["best"][0]
    assert len(cells[0]) > MAX_CANDIDATES
    np.testing.assert_allclose(best, np.sort(cells[0, :, 4:].max(1))[::-1][:MAX_CANDIDATES], atol=1e-5)
    assert is_crowded(best[None], Detector(CLASSES, 0.0)) and not is_crowded(best[None], Detector(CLASSES, 0.9))


@pytest.mark.parametrize(
    ("last", "exponent"),
    [
        ("", None),
        ("nms_kind=cornersnms", None),
        ("nms_kind=greedynms beta_nms=.9", 0.6),
        ("nms_kind=diounms beta_nms=.9", 0.9),
    ],
)
def test_the_last_head_picks_the_overlap_measure(tmp_path, last, exponent):
    head = "[conv] filters=6 [yolo] classes=1 anchors=1,2"
    files = write(tmp_path, cfg_text((3, 4, 4), f"{head} nms_kind=diounms {head} {last}"), noise(24 + 42))
    detector = scan(files, Options(score_threshold=0.1, iou_threshold=0.7)).task.detector
    assert (detector.distance_exponent, detector.score_threshold, detector.iou_threshold) == (exponent, 0.1, 0.7)


def test_a_head_that_cannot_be_decoded_converts_raw(tmp_path):
    files = write(tmp_path, cfg_text((3, 4, 4), "[conv] filters=8 [region] classes=1 coords=6 anchors=1,2"), noise(32))
    (problem,) = scan(files, Options()).problems
    assert "4 coordinates" in problem.reason and "(--raw)" in problem.advice
    assert not scan(files).problems


def assert_decodes(files, cells_of):
    lowered, x = open_model(files).lower(Options(batch=2)), {"input": noise(2, 3, HEIGHT, WIDTH)}
    (raw,) = OnnxRunner(open_model(files).lower(Options(batch=2, raw=True)).model.SerializeToString()).run(x).values()
    cells = np.array([list(cells_of(sample)) for sample in raw])
    given = OnnxRunner(lowered.model.SerializeToString()).run(x)
    assert_decoded(decode_reference(given, lowered.heads, lowered.image, lowered.detector), cells, 1e-5)
    add_decoding(replace(lowered, task=TaskSpec("detect", detector=lowered.detector)))
    assert_decoded(OnnxRunner(lowered.model.SerializeToString()).run(x), cells, 1e-5)
    assert len(build_engine(lowered.model.SerializeToString()))


def first_yolo(folder, keys, classes=CLASSES):
    layers = "[crop] crop_height=16 crop_width=24 [maxpool] size=8 stride=8 [dropout] [connected] activation=linear "
    layers += f"output={9 * (classes + 10)} [detection] classes={classes} coords=4 side=3 num=2 rescore=1 {keys}"
    count = 9 * (CLASSES + 10)
    return write(folder, cfg_text((3, HEIGHT, WIDTH), layers), noise(count), noise(count, 18) / 20)


@pytest.mark.parametrize("keys", ["sqrt=1 softmax=0", "softmax=1"])
def test_the_first_yolo(tmp_path, keys):
    def cells_of(raw):
        values = raw.ravel()
        for cell, box in np.ndindex(9, 2):
            classes = values[cell * CLASSES :][:CLASSES]
            confidence = values[9 * CLASSES + 2 * cell + box]
            x, y, w, h = values[9 * (CLASSES + 2) + 4 * (2 * cell + box) :][:4]
            size = (w * w, h * h) if "sqrt" in keys else (w, h)
            scores = confidence * (softmax(classes) if "softmax=1" in keys else classes)
            yield [(x + cell % 3) / 3, (y + cell // 3) / 3, *size, *scores]

    assert_decodes(first_yolo(tmp_path, keys), cells_of)


def test_the_first_yolos_class_count_follows_from_its_weights(tmp_path):
    assert [question.flag for question in scan(first_yolo(tmp_path, "", classes=20)).questions] == ["--classes 3"]


def yolor(folder, classes=CLASSES, with_implicit=True):
    count = 5 + classes
    layers = (
        f"[empty] [implicit_add] filters=3 [implicit_mul] filters={count} [route] layers=0 [shift_channels] from=1 "
    )
    layers += f"[conv] filters={count} stride=4 activation=linear [control_channels] from=2 "
    layers += f"[yolo] classes={classes} num=3 mask=1 anchors=3,4,6,5,9,12 scale_x_y=1.05"
    blocks = [noise(3), noise(8, seed=1)] * with_implicit + [noise(8), noise(8, 3)]
    return write(folder, cfg_text((3, HEIGHT, WIDTH), layers), *blocks)


def test_yolor_decodes_as_its_own_code_does_whatever_the_section_says(tmp_path):
    head = {"kind": "yolo", "mask": [1], "new_coords": 1, "scale_x_y": 2}
    assert_decodes(yolor(tmp_path), lambda raw: cells_by_hand(sigmoid(raw), head))
    assert [question.flag for question in scan(yolor(tmp_path, classes=80)).questions] == ["--classes 3"]


def test_weights_that_yolor_wrote_without_its_implicit_layers_are_refused(tmp_path):
    (problem,) = scan(yolor(tmp_path, with_implicit=False)).problems
    assert problem.node == "implicit_1"
    assert "lacks the values of the implicit layers" in problem.reason
