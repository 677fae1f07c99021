"""One call of a TensorFlow or Keras function that another reader wants converted. This needs no TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from trtstudio.runtime.spec import Array

# Of one tensor: at the least, usual and most of the model's inputs, and then at any sizes in between.
Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Operand:
    """A tensor among the arguments. The graph takes it under its name, or its two parts as NAME.0 and NAME.1."""

    name: str
    dtype: str
    shapes: Shapes
    is_size: bool = False  # it stands for its own length


@dataclass(frozen=True)
class LibraryCall:
    """`path` starts with tf, K or ops. With a `node`, which is a NodeDef as JSON, the arguments are its inputs."""

    path: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    node: dict[str, Any] | None = None


@dataclass(frozen=True)
class Translation:
    """`graph` is ONNX. Its outputs are the results that are not constants, in order, and two for a complex one."""

    graph: bytes = b""
    results: tuple[Operand | Array, ...] = ()
    several: bool = False
    is_function: bool = False  # the call gives another function
    misfit: str = ""
    refusal: str = ""
    splits: bool = False  # in spite of the refusal, a frozen graph could hold it
