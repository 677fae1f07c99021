"""Functions such as people put in a Lambda. Any Python from 2.7 on can run this file, to print their bytecode:

python functions.py >> bytecode.jsonl
"""

import base64
import json
import marshal
import sys

K = tf = np = None  # the tests supply these


def with_imports(x):
    import keras.backend as backend
    import tensorflow as tf
    from keras import backend as kb

    left, right = tf.split(x, 2, axis=-1)
    left, right = right, left
    total = left + backend.abs(right)
    total *= 2
    return kb.concatenate([total, -left], axis=1)


def with_closure():
    scale = 0.25
    return lambda x, shift=3: x * scale - shift


def with_branch(x, on=True):
    return x * 2 if on else x


def with_effect(x):
    sizes = [-1]
    sizes.append(4)
    return K.reshape(x, sizes)


def functions():
    return {
        "pixels": lambda x: x / 127.5 - 1.0,
        "powers": lambda x: -(x**2) + 2**x - x // 0.3 + x % 0.4,
        "slices": lambda x: x[:, 1:-1, ::2] + x[..., 0, None][:, 2:] + x[1:][:1, :1, :2],
        "keywords": lambda x: K.sum(K.square(x), axis=-1, keepdims=True) / K.max(x, 1)[:, None],
        "comparison": lambda x: x * K.cast(x > 0.1, "float32") + tf.cast((x <= 0) & ~(x < -0.5), tf.float32),
        "sizes": lambda x: tf.reshape(x, [-1, tf.shape(x)[2], K.int_shape(x)[1]]) * np.sqrt(x.shape[1]),
        "constants": lambda x: (x - np.array([0.1, 0.2, 0.3, 0.4])) * np.pi / 4294967296 * 1e9,
        "imports": with_imports,
        "closure": with_closure(),
        "branch": with_branch,
        "effect": with_effect,
        "loop": lambda x: K.stack([x[:, step] for step in range(3)]),
    }


if __name__ == "__main__":
    saved = {name: base64.b64encode(marshal.dumps(it.__code__)).decode() for name, it in functions().items()}
    print(json.dumps({"python": ".".join(map(str, sys.version_info[:2])), "functions": saved}, sort_keys=True))
