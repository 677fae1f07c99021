"""One execution context with its own stream and buffers. Slots overlap one batch's copies with another's work."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .copying import LARGE_BYTES, copy_in_pieces
from .cuda import Stream, gpu_error
from .errors import UserError
from .flavours import TensorRT
from .spec import EVERY_CELL, Array, Arrays


@dataclass(frozen=True)
class IOBinding:
    """An input or output of an engine, at the largest size that it can have."""

    name: str
    dtype: np.dtype[Any]
    is_input: bool
    max_bytes: int
    sized_by_data: bool = False


class ExecutionSlot:
    def __init__(self, trt: TensorRT, context: Any, stream: Stream, bindings: list[IOBinding]) -> None:
        self.context = context
        self.stream = stream
        self._trt = trt
        self._bindings = bindings
        self.is_sized_by_data = any(binding.sized_by_data for binding in bindings)
        self._device = {binding.name: stream.allocate(binding.max_bytes) for binding in bindings}
        self._pinned = {
            binding.name: stream.allocate_pinned(binding.max_bytes)
            for binding in bindings
            if binding.name != EVERY_CELL
        }
        self._late_shapes = _shape_listener(trt, self._device)
        for binding in bindings:
            context.set_tensor_address(binding.name, self._device[binding.name])
            if binding.sized_by_data:
                context.set_output_allocator(binding.name, self._late_shapes)
        self.inputs: Arrays = {}  # in pinned memory, at their present shapes
        self.outputs: Arrays = {}  # likewise
        self._large: Arrays = {}
        self._into: Arrays = {}
        self._replay: Callable[[], object] | None = None
        self._runs_at_this_shape = 0

    def prepare(self, inputs: Arrays) -> Arrays:
        """Take on their shapes, and give the large outputs that `start` can download elsewhere."""
        if not self.inputs or any(inputs[name].shape != view.shape for name, view in self.inputs.items()):
            self._reshape(inputs)
        return self._large

    def start(self, inputs: Arrays, into: Arrays | None = None) -> None:
        """Copy the inputs in and set the GPU going, without waiting for it. `into` is pinned memory for outputs."""
        self.prepare(inputs)
        for name, view in self.inputs.items():
            if view.nbytes < LARGE_BYTES:
                view[...] = inputs[name]
            else:
                self.send(name, inputs[name])
        if self._replay is None:
            self._runs_at_this_shape += 1
            # The first run at a shape compiles and allocates, which a CUDA graph cannot hold.
            if self._runs_at_this_shape == 2 and self._can_record():
                with self._trt.errors():
                    self._replay = self.stream.record(self._copy_and_execute)
        (self._replay or self._copy_and_execute)()
        self._into = into or {}
        for name, view in self._large.items():
            self.stream.download(self._into.get(name, view), self._device[name])

    def send(self, name: str, values: Array) -> None:
        """Upload an input, or its first rows. Each piece leaves for the GPU as soon as it is copied."""
        pinned = self.inputs[name].reshape(-1)[: values.size]

        def upload(piece: slice) -> None:
            self.stream.upload(self._device[name] + piece.start * pinned.itemsize, pinned[piece])

        copy_in_pieces(pinned, values.reshape(-1), upload)

    def finish(self, borrow: bool = False) -> Arrays:
        """Borrowed outputs are the slot's own pinned memory, which the next start overwrites."""
        self.stream.wait()
        into, self._into = self._into, {}
        outputs = {
            name: into[name] if name in into else view if borrow else view.copy() for name, view in self.outputs.items()
        }
        for name, shape in self._late_shapes.shapes.items():
            outputs[name] = outputs[name][: math.prod(shape)].reshape(shape)
        return outputs

    def fetch(self, name: str) -> Array:
        """Borrow an output of the finished run that is not downloaded with the others."""
        binding = next(binding for binding in self._bindings if binding.name == name)
        if name not in self._pinned:
            self._pinned[name] = self.stream.allocate_pinned(binding.max_bytes)
        view = self._view(binding, self.context.get_tensor_shape(name))
        self.stream.download(view, self._device[name])
        self.stream.wait()
        return view

    def address(self, name: str) -> int:
        return self._device[name]

    def download(self) -> None:
        """Enqueue the copies that `finish` waits for."""
        for name, view in self.outputs.items():
            self.stream.download(view, self._device[name])

    def execute(self) -> None:
        """Enqueue the engine alone, on whatever the input buffers hold."""
        self._enqueue(self.stream.handle)

    def record_without_copies(self) -> Callable[[], object]:
        """What launches the engine alone. It takes the place of the slot's own CUDA graph, which is made again."""
        self._replay, self._runs_at_this_shape = None, 1
        return (self._can_record() and self.stream.record(self.execute)) or self.execute

    def _enqueue(self, stream: int) -> None:
        with self._trt.errors() as logged:
            if not self.context.execute_async_v3(stream):
                raise gpu_error(" ".join(logged), "out of memory" in " ".join(logged).lower())

    def _copy_and_execute(self) -> None:
        for name, view in self.inputs.items():
            if view.nbytes < LARGE_BYTES:
                self.stream.upload(self._device[name], view)
        if self._runs_at_this_shape == 1:
            self.stream.warm_up(self._enqueue)
        else:
            self.execute()
        for name, view in self.outputs.items():
            if name not in self._large:
                self.stream.download(view, self._device[name])

    def _can_record(self) -> bool:
        if self.is_sized_by_data:
            return False
        return self._trt.flavour != "rtx" or bool(self.context.is_stream_capturable(self.stream.handle))

    def _reshape(self, inputs: Arrays) -> None:
        self.inputs, self._replay, self._runs_at_this_shape = {}, None, 0
        given = [binding for binding in self._bindings if binding.is_input]
        with self._trt.errors():
            fits = all(self.context.set_input_shape(binding.name, inputs[binding.name].shape) for binding in given)
            if not fits or self.context.infer_shapes():
                shapes = ", ".join(f"{binding.name} of {inputs[binding.name].shape}" for binding in given)
                raise UserError(f"The engine does not take {shapes}. Convert the model again for that size.")
        self.outputs = {
            binding.name: self._view(
                binding, None if binding.sized_by_data else self.context.get_tensor_shape(binding.name)
            )
            for binding in self._bindings
            if not binding.is_input and binding.name != EVERY_CELL
        }
        fixed = () if self.is_sized_by_data else self.outputs.items()
        self._large = {name: view for name, view in fixed if view.nbytes >= LARGE_BYTES}
        self.inputs = {binding.name: self._view(binding, inputs[binding.name].shape) for binding in given}

    def _view(self, binding: IOBinding, shape: Any) -> Array:
        flat = self._pinned[binding.name][: binding.max_bytes // binding.dtype.itemsize * binding.dtype.itemsize].view(
            binding.dtype
        )
        return flat if shape is None else flat[: math.prod(shape)].reshape(tuple(shape))


def _shape_listener(trt: TensorRT, addresses: dict[str, int]) -> Any:
    """Hears the shape of an output that depends on the data. Its buffer has the largest size already."""

    class Listener(trt.api.IOutputAllocator):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.shapes: dict[str, tuple[int, ...]] = {}

        def reallocate_output(self, name: str, *_: object) -> int:
            return addresses[name]

        reallocate_output_async = reallocate_output

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shapes[name] = tuple(shape)

    return Listener()
