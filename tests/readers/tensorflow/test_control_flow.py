"""Loops, conditions and lists, as TensorFlow 1 and TensorFlow 2 write them."""

import numpy as np
import onnx
import pytest

from tests.readers.tensorflow.graphs import (
    assert_close,
    conv,
    dense,
    frozen,
    given,
    numbers,
    operators,
    result,
    run_lowered,
    saving,
    tf,
    told,
    v1,
    weights,
)  # fmt: skip
from trtstudio.ir.provenance import sources_of
from trtstudio.readers.tensorflow.convert import loops

both_forms = pytest.mark.parametrize("functions", [False, True], ids=["switches", "functions"])


def recurrent(x, lengths=None):
    """As `dynamic_rnn` does it."""
    steps, kernel = tf.transpose(x, [1, 0, 2]), weights(x.shape[-1] + 5, 5)
    count = tf.shape(steps)[0]
    inputs, outputs = tf.TensorArray(tf.float32, count).unstack(steps), tf.TensorArray(tf.float32, count)
    bound = count if lengths is None else tf.minimum(count, tf.maximum(1, tf.reduce_max(lengths)))

    def step(time, state, outputs):
        new = tf.tanh(tf.concat([inputs.read(time), state], 1) @ kernel)
        shown = new if lengths is None else v1.where(time >= lengths, tf.zeros_like(new), new)
        return time + 1, new, outputs.write(time, shown)

    start = (0, tf.zeros([tf.shape(x)[0], 5]), outputs)
    outputs = tf.while_loop(lambda time, *_: time < bound, step, start, maximum_iterations=count)[2]
    return tf.transpose(outputs.stack(), [1, 0, 2])


@both_forms
def test_a_short_loop_is_written_out(tmp_path, functions):
    with saving(tmp_path, functions) as saved:
        result(recurrent(given((None, 6, 3))))
    converted, feed = saved.convert(), {"x": numbers(1, 6, 3)}
    converted.assert_one_engine_like(saved.answer(feed), feed)
    assert "Loop" not in converted.operators
    assert told(converted, "by its single steps") == {"while" if functions else "while/LoopCond"}


@both_forms
def test_a_long_loop_gets_its_exact_number_of_turns(tmp_path, functions):
    with saving(tmp_path, functions) as saved:
        result(recurrent(given((None, 400, 3))))
    converted, feed = saved.convert(), {"x": numbers(1, 400, 3)}
    converted.assert_one_engine_like(saved.answer(feed), feed)
    model = onnx.load(converted.folder / "model.onnx")
    (loop,) = (node for node in model.graph.node if node.op_type == "Loop")
    (count,) = (onnx.numpy_helper.to_array(it) for it in model.graph.initializer if it.name == loop.input[0])
    assert count == 400
    assert (
        told(converted, "exact number of turns")
        == {sources_of(loop)[0]}
        == {"while" if functions else "while/LoopCond"}
    )


@both_forms
def test_a_loop_over_a_free_length_and_batch(tmp_path, functions):
    with saving(tmp_path, functions) as saved:
        result(recurrent(given((None, None, 3))))
    feed = {"x": numbers(3, 7, 3)}
    saved.convert("1:2:4x2:5:9x3").assert_one_engine_like(saved.answer(feed), feed)


@both_forms
def test_a_loop_that_stops_at_the_longest_sequence(tmp_path, functions):
    with saving(tmp_path, functions) as saved:
        result(recurrent(given((2, 9, 3)), given((None,), tf.int32, "sequence_length")))
    feed = {"x": numbers(2, 9, 3), "sequence_length": np.array([6, 4], np.int32)}
    saved.convert("sequence_length=2").assert_one_engine_like(saved.answer(feed), feed)


def test_a_tiny_lstm_is_widened_so_that_the_build_ends(tmp_path):
    with saving(tmp_path) as saved:
        inward, onward = weights(4, 16), weights(4, 16)

        def step(state, x):
            enter, forget, new, leave = tf.split(x @ inward + state[0] @ onward, 4, 1)
            cell = tf.sigmoid(forget) * state[1] + tf.sigmoid(enter) * tf.tanh(new)
            return tf.sigmoid(leave) * tf.tanh(cell), cell

        result(tf.foldl(step, given((200, 1, 4)), (tf.zeros((1, 4)),) * 2)[0])
    feed, converted = {"x": numbers(200, 1, 4)}, saved.convert()
    assert converted.operators.count("Pad") == 2
    converted.assert_one_engine_like(saved.answer(feed), feed)


def until_large(x):
    return tf.while_loop(lambda it: tf.reduce_sum(tf.abs(it)) < 500, lambda it: [it * 1.5 + 1], [x])[0]


def counting_down(x):
    return tf.while_loop(lambda left, _: left > 0, lambda left, it: (left - 2, tf.tanh(it) + x), (7, x))[1]


def in_steps_of_three(x):
    return tf.while_loop(lambda at, _: at <= 10, lambda at, it: (at + 3, it / 2 + tf.cast(at, tf.float32)), (1, x))[1]


def never(x):
    return tf.while_loop(lambda at, _: at < 0, lambda at, it: (at + 1, it + 1), (0, x * 2))[1]


def growing(x):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, 4]))
    return tf.while_loop(
        lambda at, _: at < 3, lambda at, it: (at + 1, tf.concat([it, it[-1:] * 2], 0)), (0, x), shapes
    )[1]


def nested(x):
    return tf.map_fn(lambda row: tf.scan(lambda total, it: total / 2 + it, row), x)


def backwards(x):
    return tf.scan(lambda total, it: tf.tanh(total) + it, x, reverse=True)


def reading_what_it_wrote(x):
    def step(at, array):
        return at + 1, array.write(at, array.read(at - 1) / 2 + x[at])

    start = tf.TensorArray(tf.float32, 5, clear_after_read=False, element_shape=[4]).write(0, x[0])
    return tf.while_loop(lambda at, _: at < 5, step, (1, start))[1].stack()


def appending(x):
    start = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    return tf.while_loop(lambda at, _: at < 4, lambda at, array: (at + 1, array.write(at, x[at] * 2)), (0, start))[
        1
    ].stack()


def ragged(x):
    start = tf.TensorArray(tf.float32, 5, infer_shape=False, element_shape=[None, 4])
    return tf.while_loop(lambda at, _: at < 5, lambda at, array: (at + 1, array.write(at, x[at:])), (0, start))[
        1
    ].concat()


def choosing_each_turn(x):
    return tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row * 2, lambda: tf.ones(4)), x)


def loop_in_a_branch(x):
    return tf.cond(x[0, 0] > 0, lambda: counting_down(x), lambda: -x)


def several_results(x):
    first, second = tf.cond(tf.reduce_sum(x) > 0, lambda: (x + 1, x[0]), lambda: (x * x, weights(4)))
    return first * second


def cases(x):
    return tf.case([(x[0, 0] > 1, lambda: x), (x[0, 0] > 0, lambda: x * 2)], lambda: x * 3)


def by_number(x):
    return tf.switch_case(tf.argmax(x[0], output_type=tf.int32), [lambda: x + 1, lambda: x * 2, lambda: -x])


def by_number_out_of_range(x):
    def inner():
        return tf.switch_case(tf.cast(x[0, 1] > 0, tf.int32), [lambda: x, lambda: tf.ones((5, 4))])

    return tf.switch_case(tf.where(x[0, 0] > 0, 7, 2), [lambda: x + 1, lambda: x * 2, inner, lambda: -x])


def halved(x):
    return tf.function(lambda it: it / 2 + 1, autograph=False)(x)


def calling_each_turn(x):
    return tf.while_loop(lambda at, _: halved(at) < 3, lambda at, it: (at + 1, halved(tf.tanh(it))), (0.0, x))[1]


def calling_in_a_branch_each_turn(x):
    return tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: halved(row * 3), lambda: -row), x)


def numbered_each_turn(x):
    return tf.map_fn(lambda row: by_number(row[None] * 2), x)


def choosing_in_the_test(x):
    def goes_on(at, _):
        return at < tf.cond(x[0, 0] > 0, lambda: 2, lambda: 4)

    return tf.while_loop(goes_on, lambda at, it: (at + 1, it / 2 + 1), (0, x))[1]


every_flow = pytest.mark.parametrize(
    "build",
    [
        until_large, counting_down, in_steps_of_three, never, growing, nested, backwards, reading_what_it_wrote,
        appending, ragged, choosing_each_turn, loop_in_a_branch, several_results, cases, by_number,
        calling_each_turn, calling_in_a_branch_each_turn, numbered_each_turn, choosing_in_the_test,
        by_number_out_of_range,
    ],
)  # fmt: skip


def assert_both_sides_give(lowered, answer):
    """The ONNX form, and the reference that it would be checked against."""
    assert not lowered.problems
    for feed in ({"x": numbers(5, 4)}, {"x": -numbers(5, 4)}):
        for got in (run_lowered(lowered, feed), lowered.original.open().run(feed)):
            assert_close(*got.values(), answer(feed))


@every_flow
def test_it_gives_the_same_answers_frozen_by_tensorflow_2(tmp_path, build):
    traced = tf.function(build, autograph=False, input_signature=[tf.TensorSpec((5, 4))])
    assert_both_sides_give(frozen(build, (5, 4), tmp_path).lower(), lambda feed: traced(feed["x"]).numpy())


@both_forms
@every_flow
def test_it_gives_tensorflows_answers_written_out_or_not(tmp_path, monkeypatch, build, functions):
    with saving(tmp_path, functions) as saved:
        result(build(given((5, 4))))
    forms = [saved.lower(outputs=("y",))]
    monkeypatch.setattr(loops, "SHORT", 0)
    forms.append(saved.lower())
    for lowered in forms:
        assert_both_sides_give(lowered, saved.answer)


def test_a_condition_on_the_size_keeps_one_branch(tmp_path):
    with saving(tmp_path) as saved:
        x = given((None, None))
        result(tf.cond(tf.shape(x)[1] > 3, lambda: tf.sin(x, "wide"), lambda: tf.cos(x, "narrow")))
    wide, narrow = saved.lower("1x4"), saved.lower("1x3")
    assert (operators(wide.model), operators(narrow.model)) == (
        ["Sin", "Identity", "Identity"],
        ["Cos", "Identity", "Identity"],
    )
    assert "cond/narrow" in wide.unneeded - narrow.unneeded


@both_forms
@pytest.mark.parametrize("turns", [3, 600])
def test_a_loop_around_what_only_tensorflow_has_runs_there_whole(tmp_path, functions, turns):
    with saving(tmp_path, functions) as saved:
        x = tf.reshape(dense(given((1, 400)), 2 * turns), [turns, 2])
        x = tf.map_fn(lambda row: tf.math.digamma(tf.math.lgamma(row * row + 3) + 1), x)
        result(tf.reduce_sum(x, 0))
    converted, feed = saved.convert(), {"x": numbers(1, 400)}
    assert converted.devices[:2] == ["tensorrt", "tensorflow"]
    assert [problem.op for problem in converted.inspection.problems] == ["Lgamma", "Digamma"]
    converted.assert_like(saved.answer(feed), feed)


@both_forms
def test_what_only_tensorflow_has_inside_both_kinds_of_branch(tmp_path, functions):
    with saving(tmp_path, functions) as saved:
        x = conv(given((1, 32, 32, 8)), 32) ** 2 + 1
        x = tf.cond(tf.shape(x)[1] > 3, lambda: tf.math.digamma(x), lambda: x)
        result(tf.cond(tf.reduce_max(x) > 0, lambda: tf.math.lgamma(tf.abs(x) + 3), lambda: x))
    converted, feed = saved.convert(), {"x": numbers(1, 32, 32, 8)}
    assert {problem.op for problem in converted.inspection.problems} == {"Digamma", "Lgamma"}
    converted.assert_like(saved.answer(feed), feed)


@both_forms
def test_images_that_arrive_as_files(tmp_path, functions):
    with saving(tmp_path, functions) as saved:

        def prepared(content):
            image = tf.io.decode_image(content, 3, expand_animations=False)
            return v1.image.resize_bilinear(tf.reshape(image, tf.concat([[1], tf.shape(image)[:2], [3]], 0)), (64, 64))[
                0
            ]

        result(conv(tf.map_fn(prepared, given((None,), tf.string), fn_output_signature=tf.float32) / 255, 32))
    converted = saved.convert()
    assert (converted.devices, converted.results.verdict) == (["tensorflow", "tensorrt"], "checked")
