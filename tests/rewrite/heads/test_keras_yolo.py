"""Bare YOLO grids give the boxes that the Darknet reader gives with the same weights."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.core.options import InputShape, Options
from trtstudio.pipeline.dispatch import perform
from trtstudio.pipeline.lower import lower
from trtstudio.pipeline.read import scan
from trtstudio.runtime.model import Model

slow = pytest.mark.slow
HEIGHT, WIDTH, CHANNELS = 64, 96, 21
V4 = (12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401)
TINY = (10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319)
# Each grid's stride, and what its [yolo] section says.
FULL_V4 = {32: "mask=6,7,8\nscale_x_y=1.05", 16: "mask=3,4,5\nscale_x_y=1.1", 8: "mask=0,1,2\nscale_x_y=1.2"}
TINY_V3 = {32: "mask=3,4,5", 16: "mask=1,2,3"}
SCALED = {
    stride: f"mask={mask}\nscale_x_y=2\nnew_coords=1" for stride, mask in ((32, "6,7,8"), (16, "3,4,5"), (8, "0,1,2"))
}


def kernel(stride):
    return (np.random.default_rng(stride).standard_normal((CHANNELS, 3, stride, stride)) / stride).astype(np.float32)


def darknet_files(folder, grids, anchors):
    sections = [f"[net]\nwidth={WIDTH}\nheight={HEIGHT}\nchannels=3", "[maxpool]\nsize=1\nstride=1"]
    weights = [np.array([0, 2, 0, 0, 0], np.int32)]
    for stride, text in grids.items():
        activation = "logistic" if "new_coords" in text else "linear"
        sections += [
            "[route]\nlayers=0",
            f"[convolutional]\nfilters={CHANNELS}\nsize={stride}\nstride={stride}\nactivation={activation}",
            f"[yolo]\nclasses=2\nnum={len(anchors) // 2}\nanchors={','.join(map(str, anchors))}\n{text}",
        ]
        weights += [np.zeros(CHANNELS, np.float32), kernel(stride)]
    (folder / "yolo.cfg").write_text("\n".join(sections).replace("[route]\nlayers=0\n", "", 1))
    (folder / "yolo.weights").write_bytes(b"".join(part.tobytes() for part in weights))
    return folder / "yolo.weights"


def onnx_file(folder, grids, layout="last", ending="Identity"):
    first = layout == "first"
    nodes = [helper.make_node("Transpose", ["x"], ["planes"], perm=[0, 1, 2, 3] if first else [0, 3, 1, 2])]
    weights = []
    for stride in grids:
        sizes = [0, 0, 0, 3, -1] if layout == "by anchor" else [0, 0, 0, 0]
        weights += [
            numpy_helper.from_array(kernel(stride), f"w{stride}"),
            numpy_helper.from_array(np.array(sizes), f"s{stride}"),
        ]
        nodes += [
            helper.make_node("Conv", ["planes", f"w{stride}"], [f"c{stride}"], strides=[stride] * 2),
            helper.make_node("Transpose", [f"c{stride}"], [f"t{stride}"], perm=[0, 1, 2, 3] if first else [0, 2, 3, 1]),
            helper.make_node("Reshape", [f"t{stride}", f"s{stride}"], [f"r{stride}"]),
            helper.make_node(ending, [f"r{stride}"], [f"y{stride}"]),
        ]
    shape = ["n", 3, HEIGHT, WIDTH] if first else ["n", HEIGHT, WIDTH, 3]
    outputs = [helper.make_tensor_value_info(f"y{stride}", TensorProto.FLOAT, None) for stride in grids]
    graph = helper.make_graph(
        nodes, "yolo", [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)], outputs, weights
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), folder / "yolo.onnx")
    return folder / "yolo.onnx"


def boxes_of(file, **options):
    picture, folder = file.with_name("scene.png"), file.with_name(f"export_{file.suffix[1:]}")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)).save(picture)
    export = perform(jobs.Convert((file,), folder, Options(precision="fp32", timing=False, **options)))
    assert export.manifest.results.verdict == "checked" and len(export.manifest.export_spec.segments) == 1
    with Model(folder, cpu=True) as model:
        (found,) = model.predict([picture])
    assert len(found.detections) > 3
    return np.array([(*own.box, own.score, own.class_id) for own in found.detections])


def checked(file, **options):
    return perform(jobs.Check((file,), Options(**options)))


@pytest.mark.parametrize(
    ("grids", "anchors", "layout", "options"),
    [
        (FULL_V4, V4, "last", {"anchors": V4}),
        pytest.param(
            TINY_V3, TINY, "by anchor", {"anchors": TINY[6:] + TINY[:6], "values": {"yolo": "v3-123"}}, marks=slow
        ),
        pytest.param(SCALED, V4, "first", {"anchors": V4, "values": {"yolo": "v5"}, "preset": "0-1"}, marks=slow),
    ],
)
def test_onnx_grids_give_darknets_boxes(tmp_path, grids, anchors, layout, options):
    wanted = boxes_of(darknet_files(tmp_path, grids, anchors))
    np.testing.assert_allclose(boxes_of(onnx_file(tmp_path, grids, layout), **options), wanted, 1e-3, 1e-2)


@slow
@pytest.mark.parametrize("name", ["yolo.h5", "saved_model"])
def test_keras_grids_of_a_free_size_give_darknets_boxes(tmp_path, name):
    keras = pytest.importorskip("tf_keras")
    pixels = keras.Input((None, None, 3))
    layers = [keras.layers.Conv2D(CHANNELS, stride, stride) for stride in FULL_V4]
    model = keras.Model(pixels, [layer(pixels) for layer in layers])
    for layer, stride in zip(layers, FULL_V4, strict=True):
        layer.set_weights([kernel(stride).transpose(2, 3, 1, 0), np.zeros(CHANNELS)])
    model.save(tmp_path / name)
    got = boxes_of(tmp_path / name, anchors=V4, inputs=(InputShape(None, (1, HEIGHT, WIDTH, 3)),))
    np.testing.assert_allclose(got, boxes_of(darknet_files(tmp_path, FULL_V4, V4)), 1e-3, 1e-2)


def test_the_version_and_the_anchors_are_asked_for(tmp_path):
    file = onnx_file(tmp_path, TINY_V3)
    version, anchors = checked(file).questions
    assert "v3-123" in version.choices and anchors.flag == f"--anchors {','.join(map(str, TINY))}"
    assert [question.subject for question in checked(file, anchors=TINY).questions] == ["yolo"]
    for options in ({"raw": True}, {"task": "raw"}, {"values": {"yolo": "none"}}):
        found = checked(file, **options)
        assert not found.questions and [spec.name for spec in found.outputs] == ["y32", "y16"]


@pytest.mark.parametrize("unit", ["fractions", "cells"])
def test_anchors_in_other_units(tmp_path, unit):
    pixels = np.reshape(V4, (3, 3, 2)) / 4
    given = pixels / ((WIDTH, HEIGHT) if unit == "fractions" else np.reshape([8, 16, 32], (3, 1, 1)))
    options = Options(anchors=tuple(given.ravel().tolist()), values={"yolo": "v3"})
    heads = lower(*scan((onnx_file(tmp_path, FULL_V4),), options), options).heads
    np.testing.assert_allclose([head.anchors for head in heads], pixels)


@pytest.mark.parametrize(
    ("ending", "options", "words"),
    [
        ("Identity", {"anchors": V4[:14], "values": {"yolo": "v3"}}, "7 anchors do not fit 3 grids"),
        ("Identity", {"anchors": V4[:2], "values": {"yolo": "v3"}}, "do not fit 3 grids"),
        ("Identity", {"anchors": V4, "values": {"yolo": "v9"}}, "'v9' is not an answer"),
        ("Relu", {"anchors": V4}, "this model does not"),
    ],
)
def test_answers_that_do_not_fit(tmp_path, ending, options, words):
    with pytest.raises(UserError, match=words):
        checked(onnx_file(tmp_path, FULL_V4, ending=ending), **options)


def test_a_pyramid_of_features_is_no_yolo(tmp_path):
    assert not checked(onnx_file(tmp_path, FULL_V4, ending="Relu")).questions
