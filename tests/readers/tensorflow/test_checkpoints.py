"""Training graphs, as a Saver leaves them, give the answers of the trained network."""

import shutil

import numpy as np
import pytest

from tests.readers.tensorflow.graphs import Saved, assert_close, given, numbers, run_lowered, tf, told, v1
from trtstudio.core.errors import UserError
from trtstudio.core.options import Options
from trtstudio.readers import open_model

X = numbers(1, 6)


def variable(name, *shape):
    with v1.variable_scope("net", reuse=v1.AUTO_REUSE, use_resource=False):
        return v1.get_variable(name, initializer=numbers(*shape, seed=len(name)))


def layer(x, name="first", units=6):
    return tf.matmul(x, variable(name, x.shape[-1], units)) + variable(f"{name}_bias", units)


def trained(folder, network, steps=(None,), **saver):
    """The answer to X after each step, which is saved. `network` gives its answer, its loss and other updates."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        answer, loss, *updates = network(x := given([None, 6]))
        train, answers = v1.train.GradientDescentOptimizer(0.1).minimize(loss), []
        inputs = [op.outputs[0] for op in graph.get_operations() if op.type == "Placeholder"]
        feed = {it: np.abs(numbers(4, *it.shape[1:])).clip(0, 1) for it in inputs}
        for weight in v1.global_variables():
            session.run(weight.initializer)
        saver = v1.train.Saver(**saver)
        for step in steps:
            session.run([train, *updates], feed)
            saver.save(session, str(folder / "model.ckpt"), step)
            answers.append(session.run(answer, {x: X}))
    return answers


def answer_of(path, **values):
    lowered = Saved(path).lower(values=values)
    (spec,) = lowered.inputs
    (got,) = run_lowered(lowered, {spec.name: X}).values()
    return got


def classifier(x):
    logits, labels = layer(tf.nn.relu(layer(x)), "last"), given([None, 6], name="Placeholder")
    v1.summary.scalar(
        "accuracy", tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), tf.argmax(labels, 1)), "float"))
    )
    return logits, tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, logits))


def with_its_own_softmax(x):
    logits, loss = classifier(x)
    return tf.nn.softmax(logits), loss


def written_out_entropy(x):
    y, labels = tf.nn.softmax(layer(x)), given([None, 6], name="t")
    return y, -tf.reduce_sum(
        labels * tf.math.log(y + 1e-6) + (1 - labels) * tf.math.log(tf.clip_by_value(1 - y, 1e-6, 1))
    )


def sigmoid_entropy(x):
    logits = layer(x)
    return logits, tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(given([None, 6], name="t"), logits))


def scaled_residual(x):
    y = 2 * (x - layer(x))
    return y, tf.reduce_mean(tf.abs(y - given([None, 6], name="t"))) + tf.nn.l2_loss(variable("first", 6, 6))


def autoencoder(x):
    y = tf.sigmoid(layer(layer(x, units=2), "last"))
    return y, tf.reduce_mean(tf.reduce_sum(tf.square(x - y), 1))


def copy_for_testing(x):
    return layer(tf.nn.relu(layer(x)), "last"), classifier(given([None, 6], name="batch"))[1]


def gan(x):
    made = tf.tanh(layer(x, "generator"))
    real, fake = (layer(tf.nn.relu(layer(it)), "last", 1) for it in (given([None, 6], name="real"), made))
    return made, tf.reduce_mean(fake) - tf.reduce_mean(real)


@pytest.mark.parametrize(
    "network",
    [
        classifier,
        with_its_own_softmax,
        written_out_entropy,
        sigmoid_entropy,
        scaled_residual,
        autoencoder,
        copy_for_testing,
        gan,
    ],
)
def test_the_output_is_the_prediction_and_not_a_step_of_the_loss(tmp_path, network):
    (wanted,) = trained(tmp_path, network)
    assert_close(answer_of(tmp_path), wanted)


def test_the_loss_tells_the_task_and_a_given_list_the_names(tmp_path):
    trained(tmp_path, classifier)
    (tmp_path / "labels.txt").write_text("\n".join("abcdef"))
    lowered = open_model([tmp_path / "model.ckpt.meta", tmp_path / "labels.txt"]).lower(Options())
    assert (lowered.declared_task, lowered.labels) == ("classify", tuple("abcdef"))


def test_a_folder_gives_its_latest_step_and_any_file_its_own_wherever_they_were_moved(tmp_path):
    early, late = trained(tmp_path / "there", classifier, (900, 1000))
    folder = shutil.move(tmp_path / "there", tmp_path / "run [1]")
    assert np.abs(early - late).max() > 0.01
    assert_close(answer_of(folder), late)
    told(Saved(folder).scan(), "Of 2 checkpoints, used model.ckpt-1000")
    for ending in ("meta", "index", "data-00000-of-00001"):
        assert_close(answer_of(folder / f"model.ckpt-900.{ending}"), early)
    (folder / "model.ckpt-1000.meta").unlink()
    assert_close(answer_of(folder / "model.ckpt-1000.index"), late)


def test_the_single_file_of_the_first_releases(tmp_path):
    (wanted,) = trained(tmp_path, classifier, write_version=v1.train.SaverDef.V1)
    assert_close(answer_of(tmp_path), wanted)


def averaging(x):
    """Its answer is its weights, their averages and its stored statistics."""
    hidden = layer(x)
    mean, variance = tf.nn.moments(hidden, [0])
    stored = [v1.Variable(np.full(6, 2, np.float32), trainable=False) for _ in "mv"]
    updates = [v1.assign_sub(old, (old - new) * 0.5) for old, new in zip(stored, (mean, variance), strict=True)]
    y = layer(tf.nn.batch_normalization(hidden, mean, variance, None, None, 1e-3), "last")
    averages = v1.train.ExponentialMovingAverage(0.9)
    updates.append(averages.apply(v1.trainable_variables()))
    weights = [*v1.trainable_variables(), *map(averages.average, v1.trainable_variables()), *stored]
    return weights, tf.reduce_mean(tf.square(y - given([None, 6], name="t"))), *updates


def test_moving_averages_and_stored_statistics_are_asked_about(tmp_path):
    *_, (*values, centre, spread) = trained(tmp_path, averaging, (1, 2))
    assert [question.subject for question in Saved(tmp_path).scan().questions] == ["batch_norm", "weights"]
    for choice, (w, b, last, bias) in (("trained", values[:4]), ("averaged", values[4:])):
        wanted = (X @ w + b - centre) / np.sqrt(spread + 1e-3) @ last + bias
        assert_close(answer_of(tmp_path, batch_norm="stored", weights=choice), wanted)


@pytest.mark.parametrize(
    ("ending", "kept", "words"),
    [
        ("meta", None, "has weights but no network"),
        ("data-00000-of-00001", None, "lacks model.ckpt.data-00000-of-00001"),
        ("data-00000-of-00001", 40, "damaged or cut off"),
        ("meta", 900, "damaged"),
    ],
)
def test_a_missing_or_cut_off_part_is_named(tmp_path, ending, kept, words):
    trained(tmp_path, classifier)
    part = tmp_path / f"model.ckpt.{ending}"
    part.write_bytes(part.read_bytes()[:kept]) if kept else part.unlink()
    with pytest.raises(UserError, match=words):
        answer_of(tmp_path / "model.ckpt.index")


def test_tensorflow_2_saves_no_network(tmp_path):
    tf.train.Checkpoint(weight=tf.Variable(X)).save(str(tmp_path / "ckpt"))
    with pytest.raises(UserError, match="TensorFlow 2 checkpoint, which holds weights but no network"):
        answer_of(tmp_path)
