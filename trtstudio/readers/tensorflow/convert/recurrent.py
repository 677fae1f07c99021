"""TensorFlow's fused recurrent cells, gate by gate."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from trtstudio.readers.tensorflow.convert.values import Inexpressible
from trtstudio.readers.tensorflow.graph import Node


def lstm_cell(node: Node, x: Any, state: Any, hidden: Any, weights: Any, *rest: Any) -> list[Any]:
    *peepholes, bias = rest
    enter, candidate, forget, leave = tf.split(tf.matmul(tf.concat([x, hidden], 1), weights) + bias, 4, axis=1)
    if node.op == "BlockLSTMV2":
        candidate, forget = forget, candidate
    if node.get("use_peephole"):
        enter, forget = enter + state * peepholes[0], forget + state * peepholes[1]
    enter, candidate, forget = tf.sigmoid(enter), tf.tanh(candidate), tf.sigmoid(forget + node.get("forget_bias", 0.0))
    state = candidate * enter + state * forget
    if (clip := node.get("cell_clip")) > 0:
        state = tf.clip_by_value(state, -clip, clip)
    leave = tf.sigmoid(leave + state * peepholes[2] if node.get("use_peephole") else leave)
    squashed = tf.tanh(state)
    return [enter, state, forget, leave, candidate, squashed, squashed * leave]


def lstm_sequence(node: Node, length: Any, steps: Any, state: Any, hidden: Any, *parameters: Any) -> list[Any]:
    if steps.shape.rank is None or steps.shape[0] is None:
        raise Inexpressible("A fused LSTM can only be converted for a fixed number of steps.")
    rounds = []
    for x in tf.unstack(steps):
        rounds.append(lstm_cell(node, x, state, hidden, *parameters))
        state, hidden = rounds[-1][1], rounds[-1][6]
    ran = tf.cast(tf.range(len(rounds), dtype=tf.int64) < length, steps.dtype)[:, None, None]
    return [tf.stack(results) * ran for results in zip(*rounds, strict=True)]


def gru_cell(node: Node, x: Any, hidden: Any, gate_weights: Any, weights: Any, gate_bias: Any, bias: Any) -> list[Any]:
    reset, update = tf.split(tf.sigmoid(tf.matmul(tf.concat([x, hidden], 1), gate_weights) + gate_bias), 2, axis=1)
    candidate = tf.tanh(tf.matmul(tf.concat([x, hidden * reset], 1), weights) + bias)
    return [reset, update, candidate, update * (hidden - candidate) + candidate]
