"""What a graph leaves open is asked, and what it settles is kept: order, randomness, state and precision."""

from pathlib import Path

import numpy as np
import pytest

from tests.readers.tensorflow.graphs import (
    Saved,
    assert_close,
    dense,
    given,
    numbers,
    result,
    run_lowered,
    saving,
    tf,
    v1,
)
from trtstudio.core.errors import UserError

ONES = {"x": np.ones((1, 4000), np.float32)}


def names(specs):
    return [spec.name for spec in specs]


def saved_function(folder, function, *specs, **variables):
    module = tf.Module()
    module.variables_used = variables
    tf.saved_model.save(module, str(folder / "saved"), tf.function(function, input_signature=specs, autograph=False))
    return Saved(folder / "saved")


def test_a_frozen_function_has_its_inputs_and_outputs_in_natural_order(tmp_path):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    inputs = [f"x_{number}" for number in range(12)]
    function = tf.function(lambda *xs: [x * 2 + xs[-1] for x in xs], autograph=False)
    traced = function.get_concrete_function(*(tf.TensorSpec((1, 2), name=name) for name in inputs))
    saved = Saved(tmp_path / "model.pb")
    saved.file.write_bytes(convert_variables_to_constants_v2(traced).graph.as_graph_def().SerializeToString())
    assert names(saved.scan().inputs) == inputs
    assert names(saved.scan().outputs) == ["Identity", *(f"Identity_{number}" for number in range(1, 12))]


def test_a_graph_keeps_its_authors_order_but_for_numbered_names(tmp_path):
    with saving(tmp_path) as saved:
        result(tf.add_n([given((1, 2), name=name) for name in ("picture", "x_10", "x_2", "extra")]))
    assert names(saved.scan().inputs) == ["picture", "x_2", "x_10", "extra"]


def test_a_signature_has_the_order_of_its_arguments(tmp_path):
    keras = pytest.importorskip("keras")
    right, left = (keras.Input((2,), name=name) for name in ("right", "left"))
    keras.Model([right, left], [right * number - left for number in range(12)]).export(str(tmp_path / "saved"))
    found = Saved(tmp_path / "saved").scan()
    assert names(found.inputs) == ["right", "left"]
    assert names(found.outputs) == [f"output_{number}" for number in range(12)]


@pytest.mark.parametrize(
    "flag", [{"values": {"dropout": "off"}}, {"classes": 3}, {"treat": {"a": "b"}}, {"custom_code": Path("a.py")}]
)
def test_a_flag_that_does_not_apply_is_refused(tmp_path, flag):
    with saving(tmp_path) as saved:
        result(dense(given((None, 8)), 4))
    with pytest.raises(UserError, match=r"does not apply|no node named"):
        saved.scan(**flag)


def dropping(way, folder):
    if way in ("keras", "tf_keras"):
        library = pytest.importorskip(way)
        x = library.Input((4000,), name="x")
        library.Model(x, library.layers.Dropout(0.2)(x, training=True)).export(str(folder / "saved"))
        return Saved(folder / "saved")
    with saving(folder) as saved:
        x = given((None, 4000))
        if way == "plain":
            result(tf.nn.dropout(x, 0.2))
        else:
            result(v1.cond(tf.identity(True), lambda: tf.nn.dropout(x, 0.2), lambda: x))
    return saved


def assert_drops(y):
    assert np.unique(y).tolist() == [0, 1.25] and 0.15 < (y == 0).mean() < 0.25


@pytest.mark.parametrize("way", ["plain", "branch", "keras", "tf_keras"])
def test_dropout_that_was_left_on_is_asked_about(tmp_path, way):
    saved = dropping(way, tmp_path)
    assert [question.subject for question in saved.scan().questions] == ["dropout"]
    off, random = (saved.lower(values={"dropout": answer}) for answer in ("off", "random"))
    assert not saved.scan(values={"dropout": "random"}).questions and not random.states and not random.problems
    for y in (*run_lowered(off, ONES).values(), *off.original.open().run(ONES).values()):
        assert (y == 1).all()
    for y in (*run_lowered(random, ONES).values(), *random.original.open().run(ONES).values()):
        assert_drops(y)
    assert "RandomUniform" in " ".join(node.op_type for node in random.model.graph.node)


def test_two_draws_from_one_random_seed_stay_equal(tmp_path):
    with saving(tmp_path) as saved:
        seed = tf.random.uniform([2], 0, 1 << 30, tf.int32)
        first, second = (tf.random.stateless_uniform([1, 8], seed) for _ in range(2))
        result(dense(given((1, 8)), 8) + first - second)
    feed = {"x": numbers(1, 8)}
    assert_close(saved.convert().run(feed)["y"], saved.answer(feed))


def test_a_dropout_rate_that_the_user_gives_is_used(tmp_path):
    with saving(tmp_path) as saved:
        result(tf.nn.dropout(given((None, 4000)), given((), name="dropout")))
    assert not saved.scan(values={"dropout": "0.2"}).questions
    assert_drops(run_lowered(saved.lower(values={"dropout": "0.2"}), ONES)["y"])


def test_a_switch_of_unknown_meaning_is_asked_about(tmp_path):
    with saving(tmp_path) as saved:
        x = given((None, 4000))
        result(v1.cond(given((), tf.bool, "mode"), lambda: x * 2, lambda: x * 3))
    assert [question.subject for question in saved.scan().questions] == ["mode"]
    for answer, wanted in {"true": 2, "false": 3}.items():
        assert (run_lowered(saved.lower(values={"mode": answer}), ONES)["y"] == wanted).all()


def assert_carries(saved, steps):
    served = tf.saved_model.load(str(saved.file))
    lowered, converted = saved.lower(), saved.convert()
    assert names(lowered.inputs) == names(saved.scan().inputs) == ["x"] and converted.results.verdict == "checked"
    original = lowered.original.open()
    state = {it.input.name: np.zeros(it.input.shape, it.input.dtype) for it in lowered.states}
    for x in steps:
        ((name, wanted),) = served.signatures["serving_default"](x=tf.constant(x)).items()
        got = run_lowered(lowered, {"x": x, **state})
        state = {it.input.name: got[it.output] for it in lowered.states}
        assert_close(got[name], wanted.numpy())
        assert_close(original.run({"x": x})[name], wanted.numpy())


def test_a_stateful_layer_carries_its_state(tmp_path):
    keras = pytest.importorskip("tf_keras")
    x = keras.Input(batch_shape=(1, 3, 2), name="x")
    keras.Model(x, keras.layers.LSTM(8, stateful=True)(x)).save(str(tmp_path / "saved"))
    assert_carries(Saved(tmp_path / "saved"), numbers(4, 1, 3, 2))


def test_a_running_total_starts_from_its_saved_value(tmp_path):
    total = tf.Variable([[1.0, -2.0]])
    spec = tf.TensorSpec((1, 2), name="x")
    assert_carries(saved_function(tmp_path, lambda x: total.assign_add(x) * 2, spec, total=total), numbers(3, 1, 2))


def test_a_state_that_cannot_be_carried_is_refused(tmp_path):
    table = tf.Variable([[1.0, -2.0], [0.0, 0.0]])
    spec = tf.TensorSpec((1, 2), name="x")
    saved = saved_function(tmp_path, lambda x: table.scatter_nd_add([[0]], x) * x, spec, table=table)
    with pytest.raises(UserError, match="changes a variable"):
        saved.convert()


@pytest.mark.parametrize(("dtype", "is_half"), [("float16", True), ("bfloat16", True), ("float32", False)])
def test_arithmetic_in_16_bits_is_reported(tmp_path, dtype, is_half):
    with saving(tmp_path) as saved:
        stored = tf.cast(tf.constant(numbers(8, 4), tf.float16), dtype)
        result(tf.cast(tf.cast(given((None, 8)), dtype) @ stored, tf.float32))
    assert saved.lower().half_precision == is_half


def test_weights_packed_over_an_empty_range_are_not_nan(tmp_path):
    with saving(tmp_path) as saved:
        packed, tiny = tf.bitcast(tf.constant([0, 0], tf.uint8), tf.quint8), np.finfo(np.float32).tiny
        result(given((None, 2)) + tf.raw_ops.Dequantize(input=packed, min_range=0.0, max_range=tiny, mode="MIN_FIRST"))
    feed = {"x": numbers(1, 2)}
    saved.convert().assert_one_engine_like(feed["x"], feed)


def test_the_reference_keeps_every_digit_of_float64(tmp_path):
    with saving(tmp_path) as saved:
        result(given((None, 2), tf.float64) - tf.constant(1e9, tf.float64))
    assert (saved.lower().original.open().run({"x": np.full((1, 2), 1e9 + 0.5)})["y"] == 0.5).all()
