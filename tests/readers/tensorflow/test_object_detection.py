"""Graphs of the Object Detection API give the boxes that their own postprocessing does."""

import numpy as np
import pytest
from PIL import Image

from tests.readers.tensorflow import api_graphs as api
from tests.readers.tensorflow.graphs import Saved, edited, given, saving, tf, told, v1
from trtstudio.core.options import Options
from trtstudio.readers import open_model
from trtstudio.readers.tensorflow.object_detection import LITE_OP
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import SizeRange

LISTS = ("detection_boxes", "detection_scores", "detection_classes")
LABEL_MAP = 'item {\n  id: 1\n  name: "cat"\n}\nitem {\n  id: 3\n  name: "/m/01"\n  display_name: "owl"\n}\n'
slow = pytest.mark.slow


def scene(height, width):
    """In levels that stay whole numbers when it is resized by a half."""
    coarse = 4 * np.random.default_rng(1).integers(0, 64, (height // 4, width // 4, 3), np.uint8)
    return coarse.repeat(4, 0).repeat(4, 1)


def frozen_ssd(folder, form="plain"):
    with saving(folder) as saved:
        api.ssd(given([None, None, None, 3], tf.uint8, "image_tensor"), form)
    return saved


def lists_of(saved, pixels):
    return {name: saved.answer({"image_tensor": pixels[None]}, name) for name in LISTS}


def assert_same_boxes(export, pixels, lists, threshold=0.25, within=0.01, best=None):
    Image.fromarray(pixels).save(file := export.folder.with_name("scene.png"))
    with Model(export.folder, cpu=True) as model:
        (found,) = model.predict([file])
    boxes, scores, classes = (np.asarray(lists[name][0])[:best] for name in LISTS)
    kept, got = scores > threshold, found.detections[:best]
    assert kept.sum() > 3
    assert [own.class_id for own in got] == classes[kept].tolist()
    np.testing.assert_allclose([own.score for own in got], scores[kept], atol=within / 10)
    wanted = boxes[kept][:, [1, 0, 3, 2]] * np.tile(pixels.shape[1::-1], 2)
    np.testing.assert_allclose([own.box for own in got], wanted, atol=within * 10)
    return got


@pytest.mark.parametrize("form", ["plain", *(pytest.param(form, marks=slow) for form in ("clips first", "combined"))])
def test_a_frozen_ssd_is_one_engine_with_tensorflows_boxes(tmp_path, form):
    saved, pixels = frozen_ssd(tmp_path, form), scene(96, 160)
    (tmp_path / "label_map.pbtxt").write_text(LABEL_MAP)
    export = saved.convert(raw=False)
    assert export.devices == ["tensorrt"] and export.results.reference.independent
    found = assert_same_boxes(export, pixels, lists_of(saved, pixels), 0.3 if form == "combined" else 0.25)
    assert all(own.label == {1: "cat", 2: "2", 3: "owl"}[own.class_id] for own in found)


@slow
def test_an_ssd_with_steps_of_its_own_keeps_them_in_its_one_engine(tmp_path):
    saved, pixels = frozen_ssd(tmp_path, "own steps"), scene(96, 160)
    export = saved.convert("1x96x160x3", raw=False)
    assert export.devices == ["tensorrt"] and export.results.reference.independent
    assert_same_boxes(export, pixels, lists_of(saved, pixels))


@slow
def test_an_efficientdet_is_padded_as_its_saved_model_pads_and_takes_a_batch(tmp_path):
    module = tf.Module()
    module.detect = tf.function(
        lambda input_tensor: api.ssd(input_tensor, padded=True),
        [tf.TensorSpec([1, None, None, 3], tf.uint8)],
        autograph=False,
    )
    tf.saved_model.save(module, str(tmp_path / "saved_model"), module.detect)
    (tmp_path / "names.txt").write_text("cat\ndog\nowl\n")
    export = Saved(tmp_path / "saved_model").convert(raw=False, names=tmp_path / "names.txt")
    assert export.devices == ["tensorrt"] and export.results.reference.independent
    assert export.inspection.task.labels == ("background", "cat", "dog", "owl")
    for pixels in (scene(64, 128), scene(128, 80)):
        # A box that lies wholly in the margin counts towards our limit, and not towards the graph's.
        assert_same_boxes(export, pixels, module.detect(pixels[None]), within=0.05, best=12)
    with Model(export.folder, cpu=True) as model:
        assert isinstance(model.export_spec.inputs[0].shape[0], SizeRange)


@slow
@pytest.mark.parametrize("kind", ["faster_rcnn", "soft"])
def test_a_graph_that_must_suppress_by_itself_keeps_its_outputs_and_gives_boxes(tmp_path, kind):
    with saving(tmp_path) as saved:
        pictures = given([None, None, None, 3], tf.uint8, "image_tensor")
        api.ssd(pictures, "soft") if kind == "soft" else api.faster_rcnn(pictures)
    export, pixels = saved.convert("1x96x160x3", raw=False), scene(96, 160)
    assert export.results.verdict == "checked" and len(export.devices) > 1
    got = export.run({"image_tensor": pixels[None]})
    assert_same_boxes(export, pixels, got)
    np.testing.assert_allclose(got[LISTS[1]], lists_of(saved, pixels)[LISTS[1]], atol=0.05)


@pytest.mark.parametrize("choice", [{"raw": True}, {"raw": False, "task": "raw"}])
def test_the_graphs_own_outputs_can_be_had(tmp_path, choice):
    found = frozen_ssd(tmp_path).scan("1x96x160x3", **choice)
    assert {spec.name for spec in found.outputs} == set(LISTS) and found.inputs[0].shape == (1, 96, 160, 3)


def test_another_size_than_the_graphs_own_is_not_taken_silently(tmp_path):
    found = frozen_ssd(tmp_path).scan("image_tensor=2x96x160x3", raw=False)
    assert found.inputs[0].shape == (2, api.SIDE, api.SIDE, 3) and told(found, "every picture to 64 x 64")


@pytest.mark.parametrize(
    ("maps", "words"),
    [([LABEL_MAP, LABEL_MAP.replace("cat", "rat")], "differ"), ([LABEL_MAP.replace("3", "90")], "numbered 90")],
)
def test_label_maps_that_do_not_settle_the_names_are_left_out(tmp_path, maps, words):
    saved = frozen_ssd(tmp_path)
    for number, text in enumerate(maps):
        (tmp_path / f"{number}.pbtxt").write_text(text)
    lowered = saved.lower(raw=False)
    assert not lowered.labels and any(words in it.text for it in (*lowered.changes, *saved.scan(raw=False).changes))


def test_a_label_map_is_one_of_a_detectors_files_and_of_no_other_graphs(tmp_path):
    saved, names = frozen_ssd(tmp_path), tmp_path / "names.pbtxt"
    names.write_text(LABEL_MAP)
    assert saved.scan(raw=False).files == (saved.file, names)
    with saving(tmp_path) as other:
        tf.identity(given([1, 4]) * 2, "y")
    assert other.scan().files == (other.file,)
    assert any("lists 3 names" in change.text for change in open_model([other.file, names]).lower(Options()).changes)


@slow
def test_the_form_for_lite_gives_the_boxes_of_regular_suppression(tmp_path):
    sizes = np.hstack([(api.ANCHORS[:, :2] + api.ANCHORS[:, 2:]) / 2, api.ANCHORS[:, 2:] - api.ANCHORS[:, :2]])
    with saving(tmp_path) as saved:
        _, encodings, logits = api.network(given([1, api.SIDE, api.SIDE, 3]))
        tf.identity_n([encodings, tf.sigmoid(logits), tf.constant(sizes)], LITE_OP)
    settings = {f"{side}_scale": {"f": scale} for side, scale in zip("yxhw", api.SCALES, strict=True)}
    settings |= {"num_classes": {"i": 3}, "max_detections": {"i": api.MOST}, "use_regular_nms": {"b": True}}
    with edited(saved) as nodes:
        nodes[LITE_OP].op = LITE_OP
        del nodes[LITE_OP].attr["T"]
        for name, value in (settings | {"nms_iou_threshold": {"f": 0.4}}).items():
            nodes[LITE_OP].attr[name].CopyFrom(v1.AttrValue(**value))
    pixels = scene(api.SIDE, api.SIDE)
    _, encodings, logits = api.network(tf.constant(pixels[None] / 127.5 - 1, tf.float32))
    boxes, scores = api.decoded(encodings)[:, :, None], tf.sigmoid(logits)[..., 1:]
    wanted = tf.image.combined_non_max_suppression(boxes, scores, api.MOST, api.MOST, 0.4, clip_boxes=False)
    assert_same_boxes(saved.convert(raw=False, preset="signed"), pixels, dict(zip(LISTS, wanted, strict=False)))
