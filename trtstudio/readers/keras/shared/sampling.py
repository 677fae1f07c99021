"""The step at which a variational autoencoder draws its code. The user chooses between the mean and a random one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from trtstudio.readers.keras.architecture import Layer, Origin
from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.lambdas import mentions
from trtstudio.readers.keras.layers import functions
from trtstudio.readers.keras.layers.activation import saved_name
from trtstudio.readers.keras.layers.table import Use
from trtstudio.readers.keras.questions import SAMPLING
from trtstudio.readers.keras.shared.table import shared, weightless
from trtstudio.readers.keras.tensors.noise import normal
from trtstudio.readers.keras.tensors.shaping import broadcast
from trtstudio.readers.keras.tensors.tensor import Tensor, unary

VAE = Origin("vae", "a variational autoencoder")
_NAMES = r"(?i)\w*(sampl(e|er|ing)|reparam)\w*"
_NOISE_FUNCTIONS = (
    *(f"{root}.random_normal" for root in ("K", "k", "backend", "keras.backend", "tf.keras.backend", "tf")),
    *(f"{root}.random.normal" for root in ("tf", "tensorflow", "keras", "tf.keras")),
)


def draws_noise(layer: Layer) -> bool:
    """Whether it is a function that we know by its normal noise, or that is saved by such a name alone."""
    saved, form = layer.config.get("function"), layer.config.get("function_type")
    if layer.kind == "TFOpLambda":
        return saved == "random.normal"
    if layer.kind != "Lambda":
        return False
    if form == "function" or (isinstance(saved, dict) and saved.get("class_name") == "function"):
        return bool(re.fullmatch(_NAMES, saved_name(saved).rpartition(">")[2]))
    return all(mentions(saved, form, (word,)) for word in (b"random", b"normal", b"exp"))


def _is_random(context: Context) -> bool:
    random = context.answer(SAMPLING) == "random"
    if SAMPLING not in context.asked:
        context.note(f"The autoencoder's code is {'drawn anew on every run' if random else 'its mean, with no noise'}.")
    return random


def _noise(context: Context, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, *_: Any, **__: Any) -> Tensor:
    level = broadcast(mean, np.asarray(shape, object).tolist())
    return level + normal(level) * stddev if _is_random(context) else level


def _drawing(layer: Layer) -> Sequence[Weight] | None:
    return weightless(layer) if draws_noise(layer) or not re.match("(TFOp)?Lambda", layer.saved_as) else None


@shared(
    VAE,
    "Sampling",
    _drawing,
    classes=r"(TFOp)?Lambda|(?i:(z_?|latent_?|gaussian_?)?(sampl(e|er|ing)|reparam[a-z]*)_?(layer|z)?)",
    idle=r"function\w* module output_shape\w* arguments latent_dim",
)
def _sampling(use: Use, *args: Any, **kwargs: Any) -> Any:
    """A function that can be read says how it draws. For any other, the question says what is taken for granted."""
    layer, context = use.layer, use.context
    if layer.saved_as in functions.KINDS:
        noise = dict.fromkeys(_NOISE_FUNCTIONS, partial(_noise, context))
        try:
            function = functions.function_of(
                replace(layer, kind=layer.saved_as), replace(context, values={**context.values, **noise})
            )
            return function(*args, **kwargs)
        except Unreadable:
            if not _is_pair(args) or (_is_random(context) and not isinstance(layer.config["function"], dict)):
                raise
    if not _is_pair(args):
        raise Unreadable("It draws a random sample, but not from a mean and a variance.")
    mean, log_variance = args[0] if len(args) == 1 else args
    return mean + unary("Exp", log_variance * 0.5) * normal(mean) if _is_random(context) else mean


def _is_pair(args: Sequence[Any]) -> bool:
    pair = args[0] if len(args) == 1 and isinstance(args[0], list) else args
    return len(pair) == 2 and all(isinstance(x, Tensor) for x in pair) and pair[0].shape == pair[1].shape
