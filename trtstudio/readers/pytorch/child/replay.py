"""Runs a TorchScript module's graph from Python, operator by operator, so that Dynamo's exporter can follow it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

_OF_PYTHON = (torch.int64, torch.float64, torch.complex128)
_REAL = (int, float, torch.SymInt, torch.SymFloat)


def _number(value: Any) -> Any:
    return value.item() if torch.is_tensor(value) else value


# A trace holds each size as a tensor. Here it stays a number, so that a free one stays free.
_IN_PYTHON: dict[str, Callable[..., Any]] = {
    "aten::Int": _number,
    "aten::ScalarImplicit": _number,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::_convolution": lambda *given: torch.convolution(*given[:9]),
    "aten::_convolution_mode": lambda x, *given: getattr(torch, f"conv{x.dim() - 2}d")(x, *given),
    "aten::format": lambda text, *_: text,
    "aten::len": lambda value: value.shape[0] if torch.is_tensor(value) else len(value),
    "aten::size": lambda tensor, *axis: tensor.size(*axis) if axis else list(tensor.shape),
    "aten::warn": lambda *_: None,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::ListConstruct": lambda *items: list(items),
    "prim::NumToTensor": lambda size: size,
    "prim::TupleConstruct": lambda *items: items,
    "prim::TupleIndex": operator.getitem,
    "prim::Uninitialized": lambda: None,
    "prim::unchecked_cast": lambda value: value,
}
_ON_LISTS: dict[str, Callable[..., Any]] = {  # and on dicts
    "aten::__getitem__": operator.getitem,
    "aten::_set_item": operator.setitem,
    "aten::add": operator.add,
    "aten::add_": operator.iadd,
    "aten::append": list.append,
    "aten::extend": list.extend,
    "aten::insert": list.insert,
    "aten::list": list,
    "aten::mul": operator.mul,
    "aten::pop": list.pop,
    "aten::reverse": list.reverse,
    "aten::slice": lambda items, *places: items[slice(*places)],
}
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "aten::add": lambda first, second, *factor: first + math.prod([second, *factor]),
    "aten::div": lambda first, second, *rounding: first // second if any(rounding) else first / second,
    "aten::floor_divide": operator.floordiv,
    "aten::floordiv": operator.floordiv,
    "aten::mul": operator.mul,
    "aten::sub": lambda first, second, *factor: first - math.prod([second, *factor]),
}


class _Part(torch.nn.Module):
    """Has a script's modules and weights under their own names, which the exporter gives to its layers."""

    def __init__(self, script: Any) -> None:
        super().__init__()
        self.__dict__["_script"] = script
        self._modules.update((name, _Part(child)) for name, child in script._modules.items())
        self._parameters.update(
            (name, torch.nn.Parameter(weight.detach(), requires_grad=False))
            for name, weight in script.named_parameters(recurse=False)
        )
        self._buffers.update(script.named_buffers(recurse=False))

    def member(self, name: str) -> Any:
        own = {**self._modules, **self._parameters, **self._buffers}
        return own[name] if name in own else getattr(self._script, name)


class ScriptReplay(_Part):
    def __init__(self, script: Any) -> None:
        super().__init__(script)
        self._graph = script.forward.inlined_graph
        constants = (node.output() for node in self._graph.findAllNodes("prim::Constant"))
        self._constants = {value.unique(): _plain(value.toIValue()) for value in constants}

    def forward(self, *inputs: Any) -> Any:
        defaults = [argument.default_value for argument in self._script.forward.schema.arguments[1 + len(inputs) :]]
        (result,) = _run(self._graph, [self, *inputs, *defaults], dict(self._constants))
        return result


def _plain(value: Any) -> Any:
    """A trace holds each of Python's numbers as a tensor."""
    is_number = torch.is_tensor(value) and value.dim() == 0 and value.dtype in _OF_PYTHON
    return value.item() if is_number else value


def _run(block: Any, given: Iterable[Any], values: dict[int, Any]) -> list[Any]:
    values.update(zip((value.unique() for value in block.inputs()), given, strict=True))
    for node in block.nodes():
        results = _results(node, [values[value.unique()] for value in node.inputs()], values)
        values.update(zip((value.unique() for value in node.outputs()), results, strict=False))
    return [values[value.unique()] for value in block.outputs()]


def _results(node: Any, given: list[Any], values: dict[int, Any]) -> Sequence[Any]:
    kind, blocks = node.kind(), list(node.blocks())
    if kind == "prim::Constant":
        return [list(own) if isinstance(own := values[node.output().unique()], list) else own]
    if kind == "prim::GetAttr":
        return [given[0].member(node.s("name"))]
    if kind in ("prim::ListUnpack", "prim::TupleUnpack"):
        return list(given[0])
    if kind == "prim::If":
        return _run(blocks[not given[0]], (), values)
    if kind == "prim::Loop":
        turns, goes_on, *carried = given
        for turn in range(turns):
            if not goes_on:
                break
            goes_on, *carried = _run(blocks[0], (turn, *carried), values)
        return carried
    if kind in _IN_PYTHON:
        return [_IN_PYTHON[kind](*given)]
    if kind in _ON_LISTS and any(isinstance(it, list | dict) for it in given[:2]):
        return [_ON_LISTS[kind](*given)]
    if kind.removesuffix("_") in _ON_SIZES and not any(map(torch.is_tensor, given)):
        return [_ON_SIZES[kind.removesuffix("_")](*given)]
    result = _call(torch._C.parse_schema(node.schema()), given)
    return result if node.outputsSize() > 1 else [result]


def _call(schema: Any, given: Sequence[Any]) -> Any:
    space, _, name = schema.name.partition("::")
    function = getattr(getattr(getattr(torch.ops, space), name), schema.overload_name or "default")
    placed, named = [], {}
    for argument, value in zip(schema.arguments, given, strict=True):
        if str(argument.type) in ("Tensor", "Optional[Tensor]") and isinstance(value, _REAL):
            is_whole = isinstance(value, int | torch.SymInt)
            value = torch.scalar_tensor(value, dtype=torch.int64 if is_whole else torch.float32)
        elif "ScalarType" in str(argument.real_type) and isinstance(value, int):
            value = torch.ops.aten.empty([], dtype=value).dtype
        if argument.kwarg_only:
            named[argument.name] = value
        else:
            placed.append(value)
    return function(*placed, **named)
