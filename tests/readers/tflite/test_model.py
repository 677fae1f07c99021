"""Files written by hand, against LiteRT's own interpreter."""

import json
import zipfile

import numpy as np
import pytest

from tests.readers.tflite.kit import (
    ANCHORS,
    Lite,
    classifier,
    computed,
    detector,
    interpreted,
    lowered,
    packed,
    record,
    scanned,
    suppressing,
)
from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.core.options import InputShape, Options
from trtstudio.ir.provenance import sources_of
from trtstudio.measure.bare_graph import BareGraphRunner
from trtstudio.pipeline.dispatch import perform
from trtstudio.pipeline.rewrite import rewrite
from trtstudio.pipeline.verification_set import stored_set
from trtstudio.readers import open_model
from trtstudio.readers.keras.tensors.reductions import project
from trtstudio.runtime.detections import final_boxes
from trtstudio.runtime.spec import SizeRange

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (12, 1, 8, 8, 3))


def saved(tmp_path, made):
    lite, *outputs = made
    return lite.save(tmp_path / "m.tflite", *outputs)


def test_an_int8_model_takes_and_gives_real_numbers(tmp_path):
    path = saved(tmp_path, classifier())
    found = lowered(path)
    wanted = np.array([(interpreted(path, (x - 128).astype(np.int8))[0] + 128.0) / 256 for x in PIXELS])
    assert len(np.unique(wanted)) > 20
    np.testing.assert_allclose([computed(found, np.float32(x / 255))[0] for x in PIXELS], wanted, atol=1 / 256)
    with found.original.open() as runner:
        np.testing.assert_array_equal([runner.run({"image": np.float32(x / 255)})["scores"] for x in PIXELS], wanted)
    rewrite(found, Options())
    assert (found.task.kind, found.task.class_outputs[0].form) == ("classify", "probabilities")


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_raw_keeps_the_stored_numbers_and_a_layer_rounds_exactly_as_litert_does(tmp_path, dtype):
    lite, _ = classifier(dtype)
    path = lite.save(tmp_path / "m.tflite", *(it.outputs[0] for it in lite.graph.operators[:3]))
    x = (PIXELS[0] + np.iinfo(dtype).min).astype(dtype)
    for got, wanted in zip(computed(lowered(path, raw=True), x), interpreted(path, x), strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("scale", "options", "dtype"),
    [(1 / 255, {}, "uint8"), (0.02, {}, "float32"), (1 / 255, {"preset": "0-1"}, "float32")],
)
def test_a_uint8_input_stays_one_only_where_it_plainly_holds_pixels(tmp_path, scale, options, dtype):
    assert scanned(saved(tmp_path, classifier("uint8", input_scale=scale)), **options).inputs[0].dtype == dtype


def test_litert_rounds_what_8_bit_weights_multiply_and_only_that_is_excused(tmp_path, monkeypatch):
    lite, rng = Lite(), np.random.default_rng(0)
    operands = [lite.input([1, 64]), lite.constant(rng.integers(-127, 128, (16, 64)), "int8", scale=0.01), -1]
    path = lite.save(
        tmp_path / "m.tflite", lite.op("FULLY_CONNECTED", operands, lite.tensor([1, 16]), options="FullyConnected")
    )
    job = jobs.Convert((path,), tmp_path / "out", Options(precision="fp32", timing=False, raw=True), overwrite=True)
    export = perform(job)
    assert export.manifest.results.verdict == "checked"
    assert stored_set(export).stored.noise["t2"] > 3e-4
    monkeypatch.setattr("trtstudio.readers.tflite.layers.project", lambda *operands: project(*operands) * 1.1)
    with pytest.raises(UserError, match="does not match LiteRT"):
        perform(job)


def test_the_files_own_graph_is_drawn_and_every_node_leads_back_to_it(tmp_path):
    path = saved(tmp_path, classifier())
    graph = scanned(path).graph
    assert graph.description == "TensorFlow Lite, quantised to int8"
    assert [(node.name, node.op, node.inputs) for node in graph.nodes][:3] == [
        ("image", "Input", ()),
        ("conv/Relu6", "CONV_2D", ("image",)),
        ("pool", "AVERAGE_POOL_2D", ("conv/Relu6",)),
    ]
    assert (graph.nodes[1].parameters, graph.nodes[1].shapes) == (6 * 27 + 6, ((1, 4, 4, 6),))
    assert {sources_of(node) for node in lowered(path).model.graph.node} == {(node.name,) for node in graph.nodes}


def open_model_of_two_inputs(tmp_path):
    lite = Lite()
    x = lite.input([1, 1, 1, 2], name="serving_default_picture:0", shapeSignature=[-1, -1, -1, 2])
    gain = lite.input([], name="serving_default_gain:0")
    product = lite.op("MUL", [x, gain], lite.tensor([1, 1, 1, 2], name="Call:1"))
    odd = lite.op("FlexErf", [product], lite.tensor([1, 1, 1, 2], name="erf"))
    own = lite.op("MyOwn", [odd], lite.tensor([1, 1, 1, 2], name="own"))
    last = lite.op("TANH", [own], lite.tensor([1, 1, 1, 2], name="Call:0"))
    sides = {"inputs": {"picture": x, "gain": gain}, "outputs": {"scaled": product, "final": last}}
    maps = {key: [record("TensorMap", name=n, tensorIndex=i) for n, i in it.items()] for key, it in sides.items()}
    lite.model.signatureDefs = [record("SignatureDef", signatureKey="serving_default", **maps)]
    return lite.save(tmp_path / "m.tflite", product, last)


def test_signatures_give_the_names_and_an_open_size_is_asked_for(tmp_path):
    found = scanned(open_model_of_two_inputs(tmp_path), outputs=("scaled",))
    assert [spec.name for spec in (*found.inputs, *found.outputs)] == ["gain", "picture", "scaled"]
    assert [question.flag for question in found.questions] == ["--input picture=1x224x224x2"]


def test_flex_and_custom_operators_are_marked_and_the_rest_can_be_cut_out(tmp_path):
    path, x = open_model_of_two_inputs(tmp_path), RNG.random((2, 5, 3, 2), np.float32)
    flex, own = scanned(path, inputs=(InputShape("picture", x.shape),)).problems
    assert (flex.node, own.node, flex.blocking) == ("erf", "own", True)
    assert "Erf is an operator of full TensorFlow" in flex.reason
    assert "MyOwn is a custom operator" in own.reason
    ranged = InputShape("picture", (2, SizeRange(1, 4, 9), 3, 2))
    before = lowered(path, inputs=(ranged,), outputs=("scaled",), values={"gain": "3"})
    after = lowered(path, inputs=(InputShape("own", x.shape),), outputs=("final",))
    for found, wanted in ((before, 3 * x), (after, np.tanh(x))):
        np.testing.assert_allclose(computed(found, x)[0], wanted, 1e-5)
        np.testing.assert_allclose(*found.original.open().run({found.inputs[0].name: x}).values(), wanted, 1e-5)


def test_a_size_that_does_not_fit_is_blamed(tmp_path):
    with pytest.raises(UserError, match="image=1x5x5x3 does not fit the model at 'logits'"):
        scanned(saved(tmp_path, classifier()), inputs=(InputShape(None, (1, 5, 5, 3)),))


def test_a_variable_is_carried_from_run_to_run(tmp_path):
    lite, start = Lite(), Lite()
    start.model = lite.model
    lite.model.subgraphs.append(start.graph)
    handles = [
        it.op("VAR_HANDLE", [], it.tensor([], "resource"), options="VarHandle", sharedName="sum")
        for it in (lite, start)
    ]
    start.op("ASSIGN_VARIABLE", [handles[1], start.constant([[10, 20]])])
    lite.op("CALL_ONCE", [], options="CallOnce", initSubgraphIndex=1)
    earlier = lite.op("READ_VARIABLE", [handles[0]], lite.tensor([1, 2]))
    total = lite.op("ADD", [earlier, lite.input([1, 2])], lite.tensor([1, 2], name="total"))
    lite.op("ASSIGN_VARIABLE", [handles[0], total])
    found, samples = lowered(lite.save(tmp_path / "m.tflite", total)), [{"x": np.float32([[1, 2]])}] * 3
    for runner in (BareGraphRunner(found.model.SerializeToString()), found.original.open()):
        for _ in range(2):
            assert [run["total"].tolist() for run in runner.run_from_start(samples)] == [
                [[11, 22]],
                [[12, 24]],
                [[13, 26]],
            ]


def test_sparse_and_four_bit_weights_are_unpacked(tmp_path):
    lite, x = Lite(), np.float32([[1, 10, 100, 1000]])

    def numbers(*values):
        return {"Type": 1, "": record("Int32Vector", values=list(values))}

    listed = {
        f"array{key}{end}": it
        for key, own in (("Segments", (0, 1, 3)), ("Indices", (1, 0, 1)))
        for end, it in numbers(*own).items()
    }
    levels = [
        record("DimensionMetadata", denseSize=2),
        record("DimensionMetadata", format=1, **listed),
        record("DimensionMetadata", denseSize=2),
    ]
    sparsity = record("SparsityParameters", traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=levels)
    packed = lite.tensor([2, 4], buffer=lite.buffer(np.float32([1, 2, 3, 4, 5, 6]).tobytes()), sparsity=sparsity)
    sparse = lite.op("DENSIFY", [packed], lite.tensor([2, 4]))
    small = lite.tensor([2, 4], "int4", scale=[1, 0.5], buffer=lite.buffer(bytes([0x21, 0x7F, 0x08, 0x43])))
    source = lite.input([1, 4])
    ends = [
        lite.op("FULLY_CONNECTED", [source, it, -1], lite.tensor([1, 2]), options="FullyConnected")
        for it in (sparse, small)
    ]
    got = computed(lowered(lite.save(tmp_path / "m.tflite", *ends)), x)
    assert [it.tolist() for it in got] == [[[2100, 6543]], [[1 + 20 - 100 + 7000, (-8 + 300 + 4000) / 2]]]


def with_metadata(lite, path, outputs, labels, anchors=()):
    """An image input with a mean and a deviation, a list of names for the last output, and perhaps box coding."""
    mean, deviation = np.float32([120, 110, 100]), np.float32([58])
    image = {3: {0: np.uint8(2), 1: {}}, 4: [{0: np.uint8(1), 1: {0: mean, 1: deviation}}]}
    described = {2: [image], 3: [*[{}] * (len(outputs) - 1), {6: [{0: "labels.txt", 2: np.uint8(2)}]}]}
    if anchors:
        decoding = {0: np.int32(3), 2: np.int32(4), 10: np.uint8(1), 11: np.uint8(1)}
        decoding |= dict(enumerate(np.float32([9, 10, 4, 5]), 6))
        fixed = [dict(enumerate(np.float32([x, y, width, height]))) for y, x, height, width in anchors]
        described[9] = [{0: "DETECTOR_METADATA", 1: packed({1: {0: {0: fixed}}, 2: decoding})}]
    lite.model.metadata = [record("Metadata", name="TFLITE_METADATA", buffer=lite.buffer(packed({3: [described]})))]
    with zipfile.ZipFile(lite.save(path, *outputs), "a") as archive:
        archive.writestr(*labels)
    return path


def test_the_metadata_gives_the_scaling_and_the_names(tmp_path):
    lite, scores = classifier()
    found = lowered(
        with_metadata(lite, tmp_path / "m.tflite", [scores], ("labels.txt", "ant\r\nbée\r\ncat\r\ndog\r\n"))
    )
    assert (found.image.mean, found.image.deviation, found.image.scale) == ((120, 110, 100), (58,), 1)
    assert found.labels == ("ant", "bée", "cat", "dog")
    broken = scanned(with_metadata(lite, tmp_path / "n.tflite", [scores], ("other.txt", "")))
    assert [change.text[:30] for change in broken.changes if change.warning] == ["The file's metadata is damaged"]


def test_ultralytics_settings_reach_the_graph(tmp_path):
    with zipfile.ZipFile(path := saved(tmp_path, classifier()), "a") as archive:
        archive.writestr("metadata.json", json.dumps({"task": "classify", "names": {0: "a", 1: "b"}}))
    settings = {item.key: item.value for item in lowered(path).model.metadata_props}
    assert settings == {"task": "classify", "names": "{0: 'a', 1: 'b'}"}


def test_a_list_of_names_that_is_given_with_it_must_fit(tmp_path):
    path, names = saved(tmp_path, classifier()), tmp_path / "labels.txt"
    names.write_text("a\nb\nc\nd\n")
    assert open_model([path, names]).lower(Options()).labels == tuple("abcd")
    names.write_text("a\nb\nc\n")
    with pytest.raises(UserError, match="lists 3 names"):
        scanned(path, names)


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"labels.txt": "0 Class A\n1 b\n2 c\n3 d\n"}, ("Class A", "b", "c", "d")),
        ({"coco_labels.txt": "0  a\n1  b\n3  d\n", "labels.txt": "x\ny\n"}, ("a", "b", "2", "d")),
        ({"labels.txt": "a\nb\nc\nd\n", "other.tflite": ""}, ()),
        ({"labels.txt": "a\nb\nc\nd\n", "m.txt": "e\nf\ng\nh\n", "other.tflite": ""}, tuple("efgh")),
    ],
)
def test_a_list_beside_it_counts_where_it_fits_and_can_be_no_other_models(tmp_path, files, wanted):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert lowered(saved(tmp_path, classifier())).labels == wanted


def boxes_of(path, pixels, **options):
    found = lowered(path, **options)
    rewrite(found, Options(**options))
    got = BareGraphRunner(found.model.SerializeToString()).run({"x": pixels})
    return final_boxes(got, found.task.detector)[0][:, :6], found.task.labels


def litert_boxes(path, x):
    (boxes,), (classes,), (chances,), (count,) = interpreted(path, np.float32(x))
    assert count > 3
    return np.column_stack([boxes[:, [1, 0, 3, 2]], chances, classes])[: int(count)]


@pytest.mark.parametrize("regular", [False, True])
def test_detections_are_those_of_litert_s_own_operator(tmp_path, regular):
    path, pixels = saved(tmp_path, suppressing(use_regular_nms=regular)), np.uint8(PIXELS[0, :, :6, :6])
    (tmp_path / "labelmap.txt").write_text("???\na\nb\nc\n")
    boxes, labels = boxes_of(path, pixels, preset="0-1")
    np.testing.assert_allclose(boxes, litert_boxes(path, pixels / 255), atol=1e-5)
    assert labels == tuple("abc")


def test_mediapipes_metadata_stands_in_for_that_operator(tmp_path):
    path = saved(tmp_path, suppressing(nms_score_threshold=0.25, nms_iou_threshold=0.3, max_detections=36))
    (lite, *outputs), pixels = detector(), np.uint8(PIXELS[0, :, :6, :6])
    described = with_metadata(lite, tmp_path / "n.tflite", outputs, ("labels.txt", "a\nb\nc"), ANCHORS)
    boxes, labels = boxes_of(described, pixels)
    np.testing.assert_allclose(boxes, litert_boxes(path, (pixels - np.array([120, 110, 100])) / 58), atol=1e-5)
    assert labels == tuple("abc")


def test_a_damaged_file_gets_a_sentence(tmp_path):
    content, rng, refused = saved(tmp_path, classifier()).read_bytes(), np.random.default_rng(0), 0
    for number in range(300):
        changed = bytearray(content[: rng.integers(9, len(content))] if number < 20 else content)
        for place in rng.integers(8, len(changed), 2):
            changed[place] = rng.integers(256)
        (path := tmp_path / f"{number}.tflite").write_bytes(changed)
        try:
            with np.errstate(all="ignore"):
                lowered(path)
        except UserError:
            refused += 1
    assert 20 < refused < 280
