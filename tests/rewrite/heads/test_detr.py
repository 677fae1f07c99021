import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from trtstudio.core import jobs
from trtstudio.core.options import Options
from trtstudio.pipeline.dispatch import perform
from trtstudio.runtime.model import Model

LOGITS = np.array([[3, 2.5, -4], [-3, -1, 4], [-2, 0.5, -1]], np.float32)
BOXES = np.array([[0.5, 0.5, 0.2, 0.4], [0.1, 0.1, 0.1, 0.1], [0.5, 0.5, 0.2, 0.5]], np.float32)


@pytest.fixture
def file(tmp_path):
    """Its logits are LOGITS, plus the pixels' mean in the first column, as long as the mask is full."""
    constants = {
        "own": LOGITS[None],
        "places": BOXES[None],
        "first": np.eye(3, dtype=np.float32)[0],
        "axes": [1, 2, 3],
        "one": [1],
        "two": [1, 2],
    }
    nodes = [
        helper.make_node("ReduceMean", ["pixel_values", "axes"], ["means"]),
        helper.make_node("Squeeze", ["means", "one"], ["mean"]),
        helper.make_node("Cast", ["pixel_mask"], ["mask"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["mask", "two"], ["share"]),
        helper.make_node("Mul", ["mean", "first"], ["shift"]),
        helper.make_node("Add", ["own", "shift"], ["logits"]),
        helper.make_node("Mul", ["places", "share"], ["pred_boxes"]),
    ]
    inputs = [("pixel_values", TensorProto.FLOAT, ["n", 3, 32, 48]), ("pixel_mask", TensorProto.INT64, ["n", 64, 64])]
    outputs = [(name, TensorProto.FLOAT, None) for name in ("logits", "pred_boxes")]
    sides = ([helper.make_tensor_value_info(*value) for value in side] for side in (inputs, outputs))
    weights = [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "detr", *sides, weights)
    (tmp_path / "onnx").mkdir()
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    onnx.save(model, tmp_path / "onnx" / "model.onnx")
    return tmp_path / "onnx" / "model.onnx"


def found_in_white(file, **options):
    Image.new("RGB", (200, 100), "white").save(picture := file.with_name("white.png"))
    export = perform(
        jobs.Convert((file,), file.with_name("export"), Options(precision="fp32", timing=False, **options))
    )
    with Model(export.folder, cpu=True) as model:
        return next(model.predict([picture])).detections


def test_the_configuration_beside_it_settles_scores_names_and_scaling(file):
    config = {"model_type": "detr", "id2label": {"0": "cat", "1": "dog"}}
    (file.parents[1] / "config.json").write_text(json.dumps(config))
    (file.parents[1] / "preprocessor_config.json").write_text(json.dumps({"image_mean": [2] * 3, "image_std": [1] * 3}))
    first, second = found_in_white(file)
    chances = np.exp(LOGITS - [1, 0, 0]) / np.exp(LOGITS - [1, 0, 0]).sum(1, keepdims=True)
    assert (first.label, first.score) == ("dog", pytest.approx(chances[2, 1])) and first.box == pytest.approx(
        (80, 25, 120, 75)
    )
    assert (second.label, second.score) == ("dog", pytest.approx(chances[0, 1])) and second.box == pytest.approx(
        (80, 30, 120, 70)
    )


def test_alone_it_is_asked_about_and_sigmoids_count_each_class(file):
    (question,) = perform(jobs.Check((file,), Options())).questions
    assert question.choices.keys() == {"softmax", "sigmoid", "none"}
    found = found_in_white(file, values={"detr": "sigmoid"}, preset="0-1")
    assert sorted(own.class_id for own in found) == [0, 1, 1, 2]
    assert [own.score for own in found] == pytest.approx(1 / (1 + np.exp([-4, -4, -2.5, -0.5])))
