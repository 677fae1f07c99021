"""What stands in the way, and each way round it."""

import json

import numpy as np
import onnx
import pytest

pytest.importorskip("pytestqt")

from tests import models
from trtstudio.core.options import Options


@pytest.fixture
def split_model(tmp_path):
    return models.saved(models.needing_a_split(), tmp_path)


@pytest.fixture
def custom_layer(tmp_path):
    """A Keras 2 file whose second layer is its author's own Dense."""
    import h5py

    layers = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 4], "dtype": "float32"}},
        {"class_name": "MyDense", "config": {"name": "mine", "units": 3, "activation": "tanh", "use_bias": False}},
    ]
    with h5py.File(tmp_path / "custom.h5", "w") as file:
        file.attrs.update(keras_version="2.4.0", backend="tensorflow")
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": {"name": "m", "layers": layers}})
        weights = file.create_group("model_weights")
        weights.attrs["layer_names"] = [b"mine"]
        weights.create_group("mine").attrs["weight_names"] = [b"mine/kernel:0"]
        weights["mine/mine/kernel:0"] = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    return tmp_path / "custom.h5"


def test_a_problem_leads_to_its_node_can_be_saved_and_is_converted_in_parts(user, split_model, tmp_path):
    user.open(split_model)
    (problem,) = user.model.problems
    assert "work can run in TensorRT, with 1 layer in the way" in user.reads()
    assert problem.reason in user.reads()
    assert problem.advice in user.reads()
    user.click("Show determinant")
    user.settle()
    assert user.workspace.graph.selected_node == "determinant"

    with user.answering(tmp_path / "part"):
        user.click("Save this part for an expert…", user.workspace.side)
    user.settle()
    assert "Det" in {node.op_type for node in onnx.load(tmp_path / "part.onnx").graph.node}

    user.convert()
    assert {each.runs_on for each in user.model.export.manifest.export_spec.segments} == {"tensorrt", "onnxruntime"}


@pytest.mark.slow
def test_cuts_are_one_click_each_and_can_be_undone(user, split_model):
    user.open(split_model)
    user.click("Use this cut")
    user.settle()
    assert "TensorRT takes the whole model." in user.reads()
    user.press("Ctrl+Z")
    assert user.model.options == Options()

    for node, title, choice in (("conv1", "End here", "Ends at conv1"), ("gated", "Start here", "Starts after gated")):
        user.press("Ctrl+F")
        user.type(user.workspace.graph.search, node)
        user.wait(lambda node=node: user.workspace.graph.selected_node == node)
        user.click(title)
        user.settle()
        assert "TensorRT takes the whole model." in user.reads()
        user.click("Undo: " + next(line for line in user.reads().splitlines() if line.startswith(choice)))
        assert user.model.options == Options()
        if title == "End here":
            user.settle()


def test_an_unknown_layer_is_treated_as_a_standard_one(user, custom_layer):
    user.open(custom_layer)
    assert "Something is in the way" in user.reads()
    assert not user.find("Convert", within=user.workspace.side.main.parent()).isEnabled()
    user.choose("Treat MyDense as", "Dense")
    user.settle()
    assert "MyDense is read as Dense" in user.reads()
    assert "Ready to convert" in user.reads()


def test_the_authors_code_needs_consent(user, custom_layer, tmp_path):
    code = tmp_path / "layers.py"
    code.write_text("")
    user.open(custom_layer)
    with user.answering("Cancel") as said:
        user.click("Use the author's Python file…")
    assert "TRT Studio will run it" in said[0]
    assert user.model.options.custom_code is None

    with user.answering("I trust it: choose the file…", code):
        user.click("Use the author's Python file…")
    assert user.model.pending.job.options.custom_code == code
    assert "Runs the code in layers.py" in user.reads()


def test_starting_after_an_unknown_layer_proposes_a_size_that_fits(user, corpus):
    user.open(corpus / "keras" / "rbp_spline.h5")
    user.click("Start the model after it")
    assert user.model.questions[0].proposal == "1x1"
    user.click("Continue")
    user.settle()
    assert "Ready to convert" in user.reads()
