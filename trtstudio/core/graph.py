"""The source's own graph, as its author would know it, with no weights."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Shape: TypeAlias = tuple[int | None, ...]
Format: TypeAlias = Literal["darknet", "keras", "tensorflow", "onnx"]
# A picture folds a constant into its consumers, and stacks a normalisation or an activation on the layer before it.
Role: TypeAlias = Literal["input", "constant", "layer", "normalisation", "activation"]

FORMAT_TITLES: dict[Format, str] = {"darknet": "Darknet", "keras": "Keras", "tensorflow": "TensorFlow", "onnx": "ONNX"}


@dataclass(frozen=True)
class SourceNode:
    name: str  # unique in the graph; what --input and --output take
    op: str
    inputs: tuple[str, ...] = ()  # names of nodes; loops make cycles
    role: Role = "layer"
    scope: tuple[str, ...] = ()  # name scopes or nested models, outermost first
    shapes: tuple[Shape | None, ...] = ()  # of the outputs, in the source's own layout
    attributes: dict[str, str] = field(default_factory=dict)  # short, for the details panel
    parameters: int = 0
    enclosed: bool = False  # inside a loop or a branch, where the graph cannot be cut


@dataclass(frozen=True)
class SourceGraph:
    format: Format
    nodes: tuple[SourceNode, ...]
    description: str = ""  # such as "Keras 2.0.4, saved by Theano"


def shape_text(shape: tuple[object, ...] | None) -> str:
    """Write a shape as --input takes it, with ? for an open size."""
    if shape is None:
        return "any shape"
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"
