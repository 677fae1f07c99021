import shutil

import numpy as np
import pytest
from google.protobuf import text_format

from tests.readers.tensorflow.graphs import Saved, assert_close, given, numbers, result, run_lowered, saving, tf, v1
from trtstudio.core.errors import UserError
from trtstudio.readers.tensorflow import schema


class Tagger(tf.Module):
    """Variables that are read in a function within a function, in a lookup, a loop and a branch."""

    def __init__(self):
        self.table, self.kernel = tf.Variable(numbers(20, 4)), tf.Variable(numbers(4, 4) / 2)
        self.bias = tf.Variable(numbers(4))

    @tf.function
    def step(self, state, word):
        return tf.tanh(state @ self.kernel + tf.gather(self.table, word))

    @tf.function(input_signature=[tf.TensorSpec((None, 5), tf.int32, "words"), tf.TensorSpec((None, 4), name="start")])
    def serve(self, words, start):
        states = tf.scan(self.step, tf.transpose(words), start)
        last = tf.cond(tf.reduce_sum(start) > 0, lambda: states[-1] + self.bias, lambda: states[-1])
        return {"states": tf.transpose(states, [1, 0, 2]), "last": last}

    @tf.function(input_signature=[tf.TensorSpec((None,), tf.int32)])
    def embed(self, words):
        return tf.gather(self.table, words)


FEED = {"words": np.array([[3, 19, 0, 7, 7]], np.int32), "start": np.abs(numbers(1, 4))}


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    module, folder = Tagger(), tmp_path_factory.mktemp("saved") / "tagger"
    tf.saved_model.save(module, str(folder), {"serving_default": module.serve, "embed": module.embed})
    return folder, {name: value.numpy() for name, value in module.serve(**FEED).items()}


@pytest.fixture
def folder(tagger, tmp_path):
    return shutil.copytree(tagger[0], tmp_path / "mön modèle [1]")


def test_functions_and_variables_under_the_signatures_names(tagger, folder):
    converted = Saved(folder).convert()
    for name, wanted in tagger[1].items():
        converted.assert_one_engine_like(wanted, FEED, name)
    assert sorted(spec.name for spec in converted.inspection.inputs) == ["start", "words"]
    assert any("also has: embed" in change.text for change in converted.changes)
    assert {"MatMul", "ResourceGather", "While"} <= {node.op for node in converted.inspection.graph.nodes}


def test_the_calls_around_the_whole_model_are_not_groups(folder):
    (product,) = (node for node in Saved(folder).scan().graph.nodes if node.op == "MatMul")
    assert product.name.startswith("StatefulPartitionedCall")
    assert product.scope[:2] == ("scan", "while")


def test_the_folder_its_file_and_its_text_form_are_one_model(tagger, folder):
    binary = folder / "saved_model.pb"
    graph = Saved(folder).scan().graph
    assert Saved(binary).scan().graph == graph
    text = text_format.MessageToString(schema.message("SavedModel").FromString(binary.read_bytes()))
    binary.rename(folder / "renamed.bin")
    assert Saved(folder / "renamed.bin").scan().graph == graph
    (folder / "saved_model.pbtxt").write_text(text)
    assert Saved(folder).scan().graph == graph
    text_under_another_name = Saved((folder / "saved_model.pbtxt").rename(folder / "model.txt"))
    assert_close(run_lowered(text_under_another_name.lower(), FEED)["last"], tagger[1]["last"])


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
def test_a_variables_file_that_is_missing_or_cut_off(folder, name):
    file = folder / "variables" / name
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(UserError, match="weights are damaged or cut off"):
        Saved(folder).convert()
    file.unlink()
    with pytest.raises(UserError, match=f"there is no variables/{name[:14]}"):
        Saved(folder).convert()


def test_another_models_variables(folder):
    tf.train.Checkpoint(other=tf.Variable(1.0)).write(str(folder.parent / "other" / "variables"))
    shutil.copytree(folder.parent / "other", folder / "variables", dirs_exist_ok=True)
    with pytest.raises(UserError, match="hold no value for"):
        Saved(folder).convert()


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_tensorflow_1_saved_model_with_a_partitioned_variable(tmp_path, use_resource):
    feed = {"x": numbers(1, 9)}
    with saving(tmp_path), v1.Session() as session:
        parts = {"partitioner": v1.fixed_size_partitioner(2), "use_resource": use_resource}
        x = given((None, 9))
        y = result(x @ v1.get_variable("kernel", (9, 4), **parts))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, {"y": y})
        wanted = session.run(y, {x: feed["x"]})
    Saved(tmp_path / "saved").convert().assert_one_engine_like(wanted, feed)


@pytest.mark.slow
@pytest.mark.parametrize("batch", ["2", "1:2:4"])
@pytest.mark.parametrize("library", ["tf_keras", "keras"])
def test_a_recurrent_keras_model(tmp_path, library, batch):
    keras = pytest.importorskip(library)
    layers = keras.layers
    words = keras.Input((70,), dtype="int32", name="words")
    x = layers.Bidirectional(layers.LSTM(5, return_sequences=True))(layers.Embedding(30, 6, mask_zero=True)(words))
    x = layers.Dropout(0.5)(layers.BatchNormalization()(layers.GRU(4)(x)))
    model = keras.Model(words, layers.Dense(3)(x))
    model.export(str(tmp_path / "saved"))
    feed = {"words": np.pad(np.random.default_rng(0).integers(1, 30, (2, 60), np.int32), [(0, 0), (0, 10)])}
    converted = Saved(tmp_path / "saved").convert(f"{batch}x70")
    converted.assert_one_engine_like(np.asarray(model(feed["words"])), feed, "output_0")


def test_keras_3_saves_copies_of_the_variables_that_it_computes_with(tmp_path):
    keras = pytest.importorskip("keras")
    x = keras.Input((4,), name="x")
    model = keras.Model(x, keras.layers.Dense(4)(keras.layers.BatchNormalization()(keras.layers.Dense(4)(x))))
    model.set_weights([np.abs(numbers(*each.shape, seed=place)) for place, each in enumerate(model.weights)])
    tf.saved_model.save(model, str(tmp_path / "saved"))
    feed = {"inputs": numbers(1, 4)}
    Saved(tmp_path / "saved").convert().assert_one_engine_like(np.asarray(model(feed["inputs"])), feed, "output_0")


def test_every_open_size_is_named_at_once(tmp_path):
    with saving(tmp_path) as saved:
        result(tf.concat([tf.tanh(given((1, None), name=name)) for name in "ab"], 1))
    with pytest.raises(UserError, match=r"(?s)--input a=1x.*--input b=1x"):
        saved.convert()


def test_a_kernel_that_pruning_masks_on_every_call_is_no_state(tmp_path):
    module, kernel, mask = tf.Module(), numbers(4, 3), np.float32(numbers(4, 3, seed=1) > 0)
    module.kernel, module.mask = tf.Variable(kernel), tf.Variable(mask, name="prune_low_magnitude_dense/mask")

    @tf.function(input_signature=[tf.TensorSpec([1, 4])], autograph=False)
    def call(x):
        module.kernel.assign(module.kernel * module.mask)
        return {"y": x @ module.kernel}

    tf.saved_model.save(module, str(tmp_path / "model"), call)
    lowered, x = Saved(tmp_path / "model").lower(), numbers(1, 4)
    assert not lowered.states
    assert_close(run_lowered(lowered, {"x": x})["y"], x @ (kernel * mask))
