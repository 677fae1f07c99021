"""Has Keras describe one of its applications, with her own head. This runs only in the TensorFlow process."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any
from unittest import mock

from trtstudio.core.errors import UserError
from trtstudio.readers.keras.framework import failing_as, import_keras
from trtstudio.readers.keras.recipe import INPUT, Built
from trtstudio.readers.keras.weights_only.blueprint import Blueprint

_STRIDE = 32  # of every application, from its input to its last features
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


@contextlib.contextmanager
def _rescaling_again(keras: Any) -> Iterator[None]:
    """Keras adds this layer only while it downloads ImageNet's weights."""
    normalise, scales = keras.layers.Normalization.__call__, [it**-0.5 for it in _IMAGENET_DEVIATION]
    with mock.patch.object(
        keras.layers.Normalization, "__call__", lambda self, x: keras.layers.Rescaling(scales)(normalise(self, x))
    ):
        yield


@contextlib.contextmanager
def _without_scaling(keras: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for kind in (keras.layers.Rescaling, keras.layers.Normalization):
            stack.enter_context(mock.patch.object(kind, "__call__", lambda _, x: x))
        yield


def _base(keras: Any, blueprint: Blueprint, shape: tuple[int | None, ...]) -> tuple[Any, Any]:
    keras.backend.clear_session()
    start = x = keras.Input(shape, name=INPUT)
    x = keras.layers.Rescaling(*blueprint.scaling, name="own_rescaling")(x) if blueprint.scaling else x
    given = {"input_shape": shape} | ({} if blueprint.nested else {"input_tensor": x})
    change = _without_scaling if blueprint.unscaled else _rescaling_again
    with change(keras) if blueprint.unscaled or blueprint.imagenet_rescaling else contextlib.nullcontext():
        base = getattr(keras.applications, blueprint.name)(weights=None, **given, **blueprint.settings)
    base.trainable = not blueprint.frozen
    return start, base(x) if blueprint.nested else base.output


def describe(major: int, blueprint: Blueprint, shape: tuple[int | None, ...], may_resize: bool) -> Built:
    """A head that flattens the features fixes the size, to within one stride."""
    keras, head = import_keras(major), blueprint.head
    with failing_as(f"Keras cannot make a {blueprint.name} for an input of {' x '.join(map(str, shape))}."):
        start, x = _base(keras, blueprint, shape)
    takes = next((layer.takes for layer in head if layer.takes), 0)
    if takes and head[0].kind == "Flatten" and math.prod(size or 0 for size in x.shape[1:]) != takes:
        side = (shape[0] or 0) + _STRIDE * (math.isqrt(takes // x.shape[-1]) - (x.shape[1] or 0))
        if may_resize:
            return describe(major, blueprint, (side, side, shape[2]), may_resize=False)
        raise UserError(
            f"The weights after '{head[0].settings['name']}' are for another size of input, such as {side} x {side}. "
            "Give the size that the model was trained on (--input)."
        )
    with failing_as(f"Keras cannot put the file's last layers on {blueprint.name}."):
        for layer in head:
            x = getattr(keras.layers, layer.kind)(**layer.settings)(x)
        return Built.of(keras.Model(start, x))
