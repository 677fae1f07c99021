"""Shared layers against the packages that they come from. None is a dependency, so each skips without its own."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from tests.readers.keras import kit

pytestmark = pytest.mark.slow
# The packages choose their Keras as they are imported, so they get a process of their own.
PROGRAM = """
import os
os.environ["TF_USE_LEGACY_KERAS"] = "1"
import sys, numpy as np, tensorflow, tf_keras as keras
sys.modules.update({{name[3:]: module for name, module in sys.modules.items() if name.startswith("tf_keras")}})
import {package} as package
from tf_keras import layers
x = np.random.default_rng(0).normal(size=(2, 6, 6)).astype("float32")
def plain(*more):
    return keras.Sequential([layers.Input((6, 6)), *more, layers.Flatten(), layers.Dense(3, "softmax")])
def picture():
    return plain(layers.Reshape((6, 6, 1)), layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU())
keras.utils.set_random_seed(0)
for number, model in enumerate([{models}]):
    model.compile("adam", "mse")
    model.fit(x, np.eye(3)[:2], epochs=3, verbose=0, callbacks=[{callbacks}])
    np.savez(f"{{number}}.npz", x=x, y=model(x))
    model.save(f"{{number}}.h5"), model.save(f"{{number}}.keras")
"""
MODELS = {
    "tensorflow_model_optimization": """
        package.quantization.keras.quantize_model(picture()),
        package.sparsity.keras.prune_low_magnitude(
            picture(), package.sparsity.keras.ConstantSparsity(0.5, 0, frequency=1)),
        package.clustering.keras.cluster_weights(picture(), 4, package.clustering.keras.CentroidInitialization.LINEAR)
    """,
    "keras_self_attention": "plain(package.SeqSelfAttention(4, 3)), plain(package.ScaledDotProductAttention())",
    "tcn": """
        plain(package.TCN(4, dilations=[1, 2], use_batch_norm=True, padding="same")),
        plain(layers.Bidirectional(package.TCN(4, dilations=[1, 2], return_sequences=True)))
    """,
    "tensorflow_addons": """
        plain(package.layers.InstanceNormalization(), package.layers.GroupNormalization(2)),
        plain(layers.RNN([package.rnn.LayerNormSimpleRNNCell(4), package.rnn.LayerNormLSTMCell(4)]))
    """,
    "keras_multi_head": "plain(package.MultiHeadAttention(2)), plain(package.MultiHead(layers.GRU(2), 2))",
}


@pytest.mark.parametrize("package", MODELS)
def test_files_that_the_package_wrote(package, tmp_path):
    if not find_spec(package):
        pytest.skip(f"needs {package}")
    callbacks = "package.sparsity.keras.UpdatePruningStep()" * ("optimization" in package)
    program = PROGRAM.format(package=package, models=MODELS[package], callbacks=callbacks)
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    for file in (*tmp_path.glob("*.h5"), *tmp_path.glob("*.keras")):
        with np.load(file.with_suffix(".npz")) as reference:
            kit.assert_close(kit.answers(file, reference["x"]), reference["y"])
