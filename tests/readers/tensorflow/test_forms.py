"""The Lite and checkpoint forms of trained, published models give those models' reference outputs."""

import numpy as np
import pytest

from tests.readers.tensorflow.graphs import Saved, given, tf, v1

slow = pytest.mark.slow
ENDS = {"mnist_fc": ("X:0", "output:0"), "cifar_anysize": ("Input:0", "Output:0")}


def with_variables(corpus, name, shape):
    """The frozen graph as it was while it trained, in the default graph."""
    frozen = v1.GraphDef.FromString((corpus / "tensorflow" / f"{name}.pb").read_bytes())
    values = {node.name: tf.make_ndarray(node.attr["value"].tensor) for node in frozen.node if node.op == "Const"}
    weights = {f"{key}:0": v1.Variable(it) + 0 for key, it in values.items() if it.dtype == np.float32 and it.size > 1}
    x, (start, end) = given(shape), ENDS[name]
    return x, tf.import_graph_def(frozen, weights | {start: x}, [end])[0]


def error_of(path, reference, *inputs, **options):
    """The largest difference from the reference over its largest value, through an export of one engine."""
    export, wanted = Saved(path).convert(*inputs, **options), reference["out_0"]
    assert (export.devices, export.results.verdict, export.results.reference.independent) == (
        ["tensorrt"],
        "checked",
        True,
    )
    (got,) = export.run({export.inspection.inputs[0].name: reference["in_0"]}).values()
    assert got.argmax() == wanted.argmax()
    print(f"error {(error := np.abs(got - wanted).max() / np.abs(wanted).max()):.1e}")
    return error


@pytest.mark.parametrize("name", [pytest.param("mnist_fc", marks=slow), "cifar_anysize"])
def test_a_checkpoint_with_its_loss_and_optimiser(corpus, tmp_path, name):
    reference = np.load(corpus / "tensorflow" / f"{name}.npz")
    with v1.Session(graph=tf.Graph()) as session:
        _, logits = with_variables(corpus, name, [None, *reference["in_0"].shape[1:]])
        v1.train.AdamOptimizer().minimize(v1.losses.sparse_softmax_cross_entropy(given([None], tf.int32, "t"), logits))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "run" / "model.ckpt"))
    assert error_of(tmp_path / "run", reference) < 1e-5


@slow
def test_a_checkpoint_of_keras_with_its_learning_phase(corpus, tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        v1.saved_model.load(session, ["serve"], str(corpus / "tensorflow" / "keras_mnist_savedmodel"))
        v1.train.Saver().save(session, str(tmp_path / "run" / "model.ckpt"))
    assert error_of(tmp_path / "run", np.load(corpus / "tensorflow" / "keras_mnist_savedmodel.npz")) < 1e-5


@pytest.mark.parametrize("name", [pytest.param("mnist_fc", marks=slow), "cifar_anysize"])
@pytest.mark.parametrize(
    ("form", "limit"),
    [
        ("float", 1e-5),
        pytest.param("float16", 2e-3, marks=slow),
        pytest.param("dynamic", 0.05, marks=slow),
        ("int8", 0.05),
    ],
)
def test_a_lite_file(corpus, tmp_path, name, form, limit):
    reference = np.load(corpus / "tensorflow" / f"{name}.npz")
    with v1.Session(graph=tf.Graph()) as session:
        x, logits = with_variables(corpus, name, reference["in_0"].shape)
        session.run(v1.global_variables_initializer())
        converter = v1.lite.TFLiteConverter.from_session(session, [x], [logits])
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * (form != "float")
    converter.target_spec.supported_types = [tf.float16] * (form == "float16")
    if form == "int8":
        converter.representative_dataset = lambda: [[reference["in_0"]]]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    (tmp_path / "model.tflite").write_bytes(converter.convert())
    assert error_of(tmp_path / "model.tflite", reference, raw=False) < limit
