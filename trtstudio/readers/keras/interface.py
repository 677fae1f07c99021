"""The inputs and outputs that the options choose."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trtstudio.core.errors import UserError
from trtstudio.core.graph import Shape, post_order, shape_text
from trtstudio.core.options import Options
from trtstudio.readers.inputs import given_shapes, settle
from trtstudio.readers.keras.architecture import Layer, declared_shape
from trtstudio.readers.keras.failures import FAILURES, damaged
from trtstudio.readers.keras.operations.static_values import dtype_of
from trtstudio.readers.keras.tensors.dims import from_size
from trtstudio.readers.keras.tensors.emit import claim
from trtstudio.readers.keras.tensors.shaping import broadcast
from trtstudio.readers.keras.tensors.tensor import Tensor, lift, placeholder
from trtstudio.readers.keras.trace import LayerOutput, Trace
from trtstudio.runtime.spec import Size, TensorSpec

_TYPES = re.compile(r"u?int(8|16|32|64)|float(16|32|64)|bool|string")


@dataclass(frozen=True)
class KerasInput:
    port: LayerOutput
    declared: TensorSpec
    spec: TensorSpec  # with the user's sizes
    is_cut: bool


@dataclass(frozen=True)
class KerasInterface:
    inputs: tuple[KerasInput, ...]
    outputs: dict[str, LayerOutput]
    constants: dict[LayerOutput, tuple[TensorSpec, Any]]  # inputs fixed to a value
    needed: set[str]  # the nodes between them
    unused: tuple[str, ...]  # the model's own inputs on which no output depends

    def feeds(self, shapes: Sequence[Sequence[Size | None] | None]) -> dict[LayerOutput, Tensor]:
        """Tensors of these shapes, one for each input. An open shape gives none."""
        feeds = {}
        for item, shape in zip(self.inputs, shapes, strict=True):
            if shape is not None and None not in shape and item.spec.dtype != "string":
                feeds[item.port] = _fed(item.spec, shape, item.port.node)
        batch = next((x.shape[0] for x in feeds.values() if x.rank), 1)
        for port, (spec, value) in self.constants.items():
            try:
                constant = lift(value).to(dtype_of(spec.dtype))
                sizes = [size if isinstance(size, int) else 1 for size in spec.shape or (1,)]
                feeds[port] = broadcast(constant, [batch, *sizes[1:]])
            except FAILURES:
                raise UserError(
                    f"The input '{spec.name}' takes {shape_text(spec.shape)} numbers, so it cannot be {value}."
                ) from None
            claim([feeds[port].value], port.node)
        return feeds


def _fed(spec: TensorSpec, shape: Sequence[Any], node: str) -> Tensor:
    try:
        x = placeholder([from_size(size, axis) for axis, size in enumerate(shape)], spec.dtype, name=spec.name)
    except FAILURES as failure:
        raise UserError(f"The input '{spec.name}' cannot be {shape_text(tuple(shape))}: {failure}") from None
    held = x.to("float32" if spec.dtype == "uint8" else dtype_of(spec.dtype))
    claim([held.value], node)
    return held


def choose(outline: Trace, model: Layer, options: Options, values: Mapping[str, Any]) -> KerasInterface:
    """`outline` is a trace with no values."""
    outputs = _outputs(outline, model, options.outputs)
    named = [_ports(outline, item.name)[0] for item in options.inputs if item.name]
    cuts = [port for port in dict.fromkeys(named) if port not in outline.inputs]
    stops = dict.fromkeys((*outline.inputs, *cuts))
    used = set(post_order(outputs.values(), lambda port: () if port in stops else outline.steps[port.node].reads))
    needed, reached = {port.node for port in used if port not in stops}, used.intersection(stops)
    if idle := [port for port in cuts if port not in reached]:
        raise UserError(f"No output depends on '{idle[0]}', so it cannot be an input. Leave it out.")
    if both := [port for port in cuts if port in outputs.values()]:
        raise UserError(f"'{both[0]}' cannot be both an input and an output. Choose a later layer as the output.")
    keep_all = options.raw and not cuts and not options.outputs
    declared = {port: _declared(outline, port) for port in stops if keep_all or port in reached}
    constants = {port: (spec, values[spec.name]) for port, spec in declared.items() if spec.name in values}
    ports = [port for port in declared if port not in constants]
    if not ports:
        raise UserError("No input is left for the outputs to depend on. Leave at least one input free.")
    renamed = [replace(item, name=item.name and str(_ports(outline, item.name)[0])) for item in options.inputs]
    shapes = given_shapes(renamed, [str(port) for port in ports])
    given = iter([port for name in shapes for port in ports if str(port) == name])
    ports = [next(given) if str(port) in shapes else port for port in ports]
    batch = next((shape[0] for shape in shapes.values() if shape), options.first_size)
    inputs = [
        KerasInput(port, declared[port], settle(declared[port], shapes.get(str(port)), batch), port in cuts)
        for port in ports
    ]
    taken = {item.spec.name for item in inputs}
    outputs = {name + "_out" * (name in taken): port for name, port in outputs.items()}
    unused = tuple(port.node for port in outline.inputs if port not in declared)
    return KerasInterface(tuple(inputs), outputs, constants, needed, unused)


def _outputs(outline: Trace, model: Layer, chosen: Sequence[str]) -> dict[str, LayerOutput]:
    if chosen:
        found = [(name.removesuffix(":0"), _ports(outline, name)) for name in chosen]
        return {str(LayerOutput(name, place)): port for name, ports in found for place, port in enumerate(ports)}
    links = model.wiring.outputs if model.wiring else None
    keyed = (
        isinstance(links, dict) and len(links) == len(outline.outputs) and all(links) and "".join(links).isprintable()
    )
    outputs: dict[str, LayerOutput] = {}
    for name, port in zip(sorted(links or ()) if keyed else outline.output_titles, outline.outputs, strict=True):
        outputs[f"{name}#{len(outputs) + 1}" if name in outputs else name] = port
    return outputs


def _ports(outline: Trace, name: str) -> list[LayerOutput]:
    """A nested model's name stands for its outputs, and NAME:1 for a second output."""
    stem, _, number = name.rpartition(":")
    if name in outline.steps or name in outline.groups:
        return outline.groups.get(name) or [LayerOutput(name)]
    if number.isdecimal() and len(number) < 7:
        if stem in outline.steps:
            return [LayerOutput(stem, int(number))]
        if ports := outline.groups.get(stem, [])[int(number) :][:1]:
            return ports
    inner = [full for full in outline.steps if full.endswith(f"/{name}")]
    if len(inner) == 1:
        return [LayerOutput(inner[0])]
    close = inner[:3] or difflib.get_close_matches(name, list(outline.steps)[:5000])
    hint = f"Did you mean {' or '.join(close)}?" if close else "Give a name as the graph shows it."
    raise UserError(f"The model has no layer called '{name}'. {hint}")


def _declared(outline: Trace, port: LayerOutput) -> TensorSpec:
    layer = outline.steps[port.node].layer
    if layer.kind != "InputLayer":
        return TensorSpec(str(port), "float32", None)
    saved = declared_shape(layer)
    if saved is not None and not (
        isinstance(saved, list) and all(size is None or (type(size) is int and size >= 0) for size in saved)
    ):
        raise damaged(f"the input '{port}' has the shape {str(saved)[:80]}")
    shape: Shape | None = tuple(size or None for size in saved) if saved else None
    dtype = _TYPES.search(str(layer.config.get("dtype")))
    return TensorSpec(str(port), dtype[0] if dtype else "float32", shape)


def with_types_of(interface: KerasInterface, whole: Trace) -> KerasInterface:
    """Give each cut the type and the form of shape that it has in the whole model."""

    def typed(item: KerasInput) -> KerasInput:
        if not item.is_cut or not isinstance(x := whole.value(item.port), Tensor):
            return item
        if x.rank != len(item.spec.opt_shape):
            raise UserError(
                f"'{item.port}' gives a tensor such as {shape_text(x.shape)}. Give a shape with {x.rank} sizes."
            )
        return replace(item, spec=replace(item.spec, dtype=x.dtype))

    return replace(interface, inputs=tuple(map(typed, interface.inputs)))
