"""Writes a LeNet frozen graph with seeded weights: `python benchmarks/lenet_graph.py MODELS/lenet.pb`."""

import argparse
from pathlib import Path

import numpy as np
import tensorflow as tf


def lenet() -> tf.Graph:
    """Two convolutions and two dense layers, from 28 x 28 grey pixels to ten probabilities."""
    random = np.random.default_rng(0)

    def weights(*shape: int) -> tf.Tensor:
        return tf.constant(random.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape), tf.float32, name="weights")

    def biased(x: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(x, tf.constant(random.normal(0, 0.1, x.shape[-1]), tf.float32, name="bias"))

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (None, 28, 28, 1), "image")
        for name, filters in (("conv1", 32), ("conv2", 64)):
            with tf.name_scope(name):
                x = tf.nn.relu(biased(tf.nn.conv2d(x, weights(5, 5, x.shape[-1], filters), 1, "SAME")))
                x = tf.nn.max_pool2d(x, 2, 2, "SAME")
        with tf.name_scope("dense1"):
            x = tf.nn.relu(biased(tf.reshape(x, (-1, 7 * 7 * 64)) @ weights(7 * 7 * 64, 1024)))
        with tf.name_scope("dense2"):
            x = biased(x @ weights(1024, 10))
        tf.nn.softmax(x, name="probabilities")
    return graph


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    file = parser.parse_args().file
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(lenet().as_graph_def().SerializeToString())
