"""The model in Keras itself. This runs only in the TensorFlow process."""

from __future__ import annotations

import contextlib
import functools
import os
import runpy
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import tensorflow as tf

from trtstudio.ir.lowered import OriginalRunner
from trtstudio.readers.keras.framework import failing_as, import_keras, prepare_for, share_with_lambdas
from trtstudio.readers.keras.recipe import KerasRecipe
from trtstudio.readers.keras.weights_only import script
from trtstudio.readers.keras_names import DRAWN_SEED
from trtstudio.runtime.spec import Arrays, TensorSpec


def _authors_names(code: Path, keras: Any) -> dict[str, Any]:
    prepare_for(code, keras)
    with failing_as(
        f"{code.name} fails as it is run. Keep only the model's own layers and functions in it, and what they import."
    ):
        return share_with_lambdas(runpy.run_path(str(code)))


def _load(original: KerasRecipe, keras: Any) -> Any:
    built = script.build(*original.builder) if original.builder else None
    objects = _authors_names(original.code, keras) if original.code and built is None else {}
    advice = " Check that the file defines every layer and function of the model's own." if original.code else ""
    with (
        tempfile.TemporaryDirectory() as folder,
        failing_as(f"Keras {keras.__version__} cannot open the model.{advice}"),
    ):
        file = Path(folder, original.name)
        file.symlink_to(original.file) if os.name == "posix" else file.write_bytes(original.file.read_bytes())
        if original.code and original.major == 3:
            keras.config.enable_unsafe_deserialization()
        if not original.description:
            return keras.models.load_model(str(file), objects, compile=False, safe_mode=not original.code)
        model = keras.models.model_from_json(original.description, objects) if built is None else built
        model.load_weights(str(file))
        return model


def _layers(model: Any, scope: str = "") -> Iterator[tuple[str, Any]]:
    for layer in model.layers:
        if hasattr(layer, "layers") and hasattr(layer, "predict"):
            yield from _layers(layer, f"{scope}{layer.name}/")
        else:
            yield scope + layer.name, layer


def _states_of(layer: Any) -> list[Any]:
    if inner := [getattr(layer, name) for name in ("forward_layer", "backward_layer") if hasattr(layer, name)]:
        return [state for part in inner for state in _states_of(part)]
    states = getattr(layer, "states", ()) if getattr(layer, "stateful", False) else ()
    return list(tf.nest.flatten(states))


class KerasRunner(OriginalRunner):
    def __init__(self, original: KerasRecipe) -> None:
        keras = import_keras(original.major)
        self.title = f"Keras {keras.__version__} on TensorFlow {tf.__version__}"
        self._original, self._model = original, _load(original, keras)
        self._states = [state for _, layer in _layers(self._model) for state in _states_of(layer)]
        self.reset()
        self._compiled = tf.function(self._outputs, autograph=False)

    def reset(self, seed: int | None = None) -> None:
        for state in self._states:
            state.assign(tf.zeros(state.shape, state.dtype))

    def run(self, inputs: Arrays) -> Arrays:
        with failing_as(f"{self.title} cannot run the model."):
            return {name: value.numpy() for name, value in self._compiled(dict(inputs)).items()}

    def trace(self, inputs: Arrays, nodes: Sequence[str]) -> Arrays:
        """As on a first run. The state that `run` carries is left as it was."""
        with failing_as(f"{self.title} cannot run the model."), contextlib.ExitStack() as stack:
            for state in self._states:
                stack.callback(state.assign, state.numpy())
            self.reset()
            results = self._call({name: tf.constant(array) for name, array in inputs.items()}, nodes)[1]
        return {
            name: calls[0][0].numpy()
            for name, calls in results.items()
            if len(calls) == 1 and tf.is_tensor(calls[0][0])
        }

    def frozen(self, specs: Sequence[TensorSpec]) -> tuple[bytes, list[str]]:
        """The graph with its weights as constants, and its output tensors."""
        from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

        def in_order(*tensors: Any) -> list[Any]:
            return list(
                self._outputs({spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)}).values()
            )

        shapes = [[size if isinstance(size, int) else None for size in spec.shape or ()] for spec in specs]
        signature = [tf.TensorSpec(shape, spec.dtype, spec.name) for spec, shape in zip(specs, shapes, strict=True)]
        with failing_as("TensorFlow cannot make a graph of the model with its author's code."), self._drawing_seeds():
            graph = convert_variables_to_constants_v2(tf.function(in_order).get_concrete_function(*signature))
        graph_def = graph.graph.as_graph_def()
        names = {
            tensor.op.name: spec.name for tensor, spec in zip(graph.inputs, specs, strict=True)
        }  # it respells some
        for node in graph_def.node:
            node.name = names.get(node.name, node.name)
            node.input[:] = [names.get(name, name) for name in node.input]
        return graph_def.SerializeToString(), [tensor.name for tensor in graph.outputs]

    def _drawing_seeds(self) -> contextlib.AbstractContextManager[object]:
        """Keras 3 counts each seed up in a variable, which a frozen graph cannot hold."""
        if self._original.major != 3:
            return contextlib.nullcontext()
        generator = import_keras(3).random.SeedGenerator
        return mock.patch.object(
            generator, "next", lambda *_, **__: tf.random.uniform([2], 0, 1 << 30, tf.int32, name=DRAWN_SEED)
        )

    def _outputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        wanted = self._original.outputs
        own, inner = self._call(inputs, [at.node for at in wanted.values() if not isinstance(at, int)])
        if any(len(calls) != 1 for calls in inner.values()):
            raise ValueError("an output is cut at a layer that is called more than once")
        return {name: own[at] if isinstance(at, int) else inner[at.node][0][at.output] for name, at in wanted.items()}

    def _call(self, inputs: dict[str, Any], nodes: Sequence[str]) -> tuple[list[Any], dict[str, list[list[Any]]]]:
        """The model's outputs, and those of every call of the layers named."""
        model, seen = self._model, defaultdict[str, list[list[Any]]](list)
        batch = tf.shape(next(iter(inputs.values())))[0]
        fed = [
            inputs[name]
            if name
            else tf.ones([batch, *(size or 1 for size in model.inputs[place].shape[1:])], model.inputs[place].dtype)
            for place, name in enumerate(self._original.inputs)
        ]
        structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
        with contextlib.ExitStack() as stack:
            for name, layer in _layers(model):
                if name in nodes:
                    stack.callback(setattr, layer, "call", layer.call)
                    layer.call = _recording(layer.call, seen[name])
            argument = fed[0] if structure is None else tf.nest.pack_sequence_as(structure, fed)
            return tf.nest.flatten(model(argument, training=False)), seen


def _recording(call: Callable[..., Any], results: list[list[Any]]) -> Callable[..., Any]:
    @functools.wraps(call)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        results.append(tf.nest.flatten(result))
        return result

    return recorded
