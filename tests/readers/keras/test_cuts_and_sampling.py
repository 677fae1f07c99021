"""A variational autoencoder's sampling is asked about, and a loss layer gets a cut."""

import numpy as np
import pytest

from tests.readers.keras import kit
from tests.readers.keras.kit import layer, noise

K = tf = latent_dim = None  # the functions are only decoded
X, MEAN, SPREAD = noise(500, 3), noise(3, 2), noise(3, 2, seed=1)


def by_variance(args):
    mean, log_variance = args
    return mean + K.exp(0.5 * log_variance) * K.random_normal(shape=(K.shape(mean)[0], K.int_shape(mean)[1]))


def by_deviation(args):
    return args[0] + tf.exp(args[1]) * tf.random.normal(tf.shape(args[0]), stddev=0.1)


def with_a_global(args):
    return args[0] + K.exp(args[1] / 2) * K.random_normal((K.shape(args[0])[0], latent_dim))


def ctc(args):
    return K.ctc_batch_cost(args[1], args[0][:, 2:], args[2], args[2])


def autoencoder(folder, sampling):
    dense = [(layer("Dense", name, array, use_bias=False), "x") for name, array in (("mean", MEAN), ("spread", SPREAD))]
    return kit.write(folder / "m.h5", kit.functional({"x": [3]}, [*dense, (sampling, "mean spread")], "own"))


@pytest.mark.parametrize(
    ("sampling", "deviation"),
    [
        (kit.function_layer(by_variance), np.exp(X @ SPREAD / 2)),
        (kit.function_layer(by_deviation), np.exp(X @ SPREAD) / 10),
        (layer("Sampling", "own"), np.exp(X @ SPREAD / 2)),
    ],
)
def test_sampling_gives_the_mean_or_a_draw(sampling, deviation, tmp_path):
    file = autoencoder(tmp_path, sampling)
    found = kit.scan(file)
    assert ([it.subject for it in found.questions], found.problems) == (["sampling"], ())
    kit.assert_close(kit.answers(file, X, values={"sampling": "mean"}), X @ MEAN)
    drawn = (kit.answers(file, X, values={"sampling": "random"})[0] - X @ MEAN) / deviation
    assert abs(drawn.mean()) < 0.2
    assert 0.8 < drawn.std() < 1.2


def test_sampling_that_is_written_with_operations(tmp_path):
    model = kit.functional({"x": [3]}, [(layer("Dense", "mean", MEAN, use_bias=False), "x")], "code")
    for name, function, node in (
        ("shape", "compat.v1.shape", ["mean", 0, 0, {}]),
        ("noise", "random.normal", ["shape", 0, 0, {"stddev": 2.0}]),
        ("code", "__operators__.add", ["mean", 0, 0, {"y": ["noise", 0, 0]}]),
    ):
        model["config"]["layers"].append({**layer("TFOpLambda", name, function=function), "inbound_nodes": [node]})
    file = kit.write(tmp_path / "m.h5", model)
    kit.assert_close(kit.answers(file, X, values={"sampling": "mean"}), X @ MEAN)
    assert 1.6 < (kit.answers(file, X, values={"sampling": "random"})[0] - X @ MEAN).std() < 2.4


def test_a_draw_that_the_file_does_not_settle_is_offered_the_encoder(tmp_path):
    file = autoencoder(tmp_path, kit.function_layer(with_a_global))
    kit.assert_close(kit.answers(file, X, values={"sampling": "mean"}), X @ MEAN)
    found = kit.scan(file, values={"sampling": "random"})
    assert found.proposed_cut.outputs == ("mean", "spread")
    assert "--set latent_dim=VALUE" in found.problems[0].advice
    assert not kit.scan(file, values={"sampling": "random", "latent_dim": "2"}).problems


@pytest.mark.parametrize("loss", [kit.function_layer(ctc), layer("CTCLayer", "own")])
def test_a_ctc_loss_is_offered_the_scores_before_it(loss, tmp_path):
    calls = [(layer("Dense", "scores", MEAN, use_bias=False), "x"), (loss, "scores labels length")]
    file = kit.write(tmp_path / "m.h5", kit.functional({"x": [5, 3], "labels": [None], "length": [1]}, calls, "own"))
    found = kit.scan(file)
    assert "CTC loss" in found.proposed_cut.text
    assert "--output scores" in found.problems[0].advice
    x = noise(2, 5, 3)
    kit.assert_close(kit.answers(file, x, outputs=found.proposed_cut.outputs), x @ MEAN)


def test_no_cut_is_offered_for_a_layer_that_may_be_the_answer(tmp_path):
    found = kit.scan(autoencoder(tmp_path, layer("Distance", "own")))
    assert found.problems
    assert found.proposed_cut is None
