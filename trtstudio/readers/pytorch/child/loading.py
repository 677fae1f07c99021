"""Keeps the one model that the process works on, ready for inference."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.core.graph import shortened
from trtstudio.readers.base import require_weights_within_limit
from trtstudio.readers.pytorch.child.guard import audit
from trtstudio.readers.pytorch.loader import LoadedModel, StampedLoader
from trtstudio.runtime.spec import SizeRange, TensorSpec

WAS_TRAINING = Change("The model was saved in training mode. It is converted in evaluation mode, as after eval().")
_kept: list[tuple[StampedLoader, LoadedModel]] = []


def loaded(recipe: StampedLoader) -> LoadedModel:
    if not (_kept and _kept[0][0] == recipe):
        _kept.clear()
        _prepare_process()
        model = recipe.loader.load()
        model.module.eval().float()
        weights = (*model.module.parameters(), *model.module.buffers())
        require_weights_within_limit("The model", sum(weight.numel() * weight.element_size() for weight in weights))
        _kept.append((recipe, model))
    return _kept[0][1]


@functools.cache
def _prepare_process() -> None:
    """A model's code may expect a GPU, or fetch its first weights. Here it does neither."""
    warnings.simplefilter("ignore")
    sys.addaudithook(audit)
    sys.dont_write_bytecode = True  # beside the user's files
    torch.serialization.register_package(0, lambda _: None, lambda storage, _: storage)
    torch.backends.mha.set_fastpath_enabled(False)  # which gives zeros at padded steps
    vars(np).update(int=int, float=float, object=object)  # which code for NumPy before 1.24 uses
    if not torch.cuda.is_available():
        for kind in ("Float", "Double", "Half", "Long", "Int", "Byte", "Bool"):
            setattr(torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor"))
        torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_, **__: self
        torch.autocast.__enter__ = torch.autocast.__exit__ = lambda *_: None  # the reference is in float32


def inputs_of(module: Any) -> tuple[TensorSpec, ...]:
    """The arguments that `forward` cannot do without, or else its first. Their types and shapes are open."""
    taken = [it for it in inspect.signature(module.forward).parameters.values() if it.kind <= it.POSITIONAL_OR_KEYWORD]
    names = [it.name for it in taken if it.default is it.empty] or [it.name for it in taken[:1]] or ["input"]
    return tuple(TensorSpec(name, "", None) for name in names)


def words_of(error: BaseException) -> str:
    """A library's message, on one line. TorchScript puts its own traceback before it."""
    lines = [line for line in re.sub(r"\x1b\[\d+m", "", str(error)).splitlines() if line.strip()] or [
        type(error).__name__
    ]
    return shortened(" ".join(lines[-1 if "TorchScript" in lines[0] else 0].split()), 300).rstrip(".")


def tensors_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each tensor of a nested result, with the keys that lead to it."""
    if isinstance(value, torch.Tensor):
        yield path, value
        return
    items: Any = ()
    if isinstance(value, Mapping):
        items = value.items()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = vars(value).items()
    elif isinstance(value, list | tuple):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    for key, item in items:
        yield from tensors_in(item, (*path, str(key)))


def named_outputs(result: Any) -> dict[str, Any]:
    found = list(tensors_in(result))
    if not found:
        raise UserError(f"The model gives a {type(result).__name__} with no tensor in it. Let it return its tensors.")
    if len(found) == 1 and all(map(str.isdecimal, found[0][0])):
        return {"output": found[0][1]}
    return {"_".join(("output",) * path[0].isdecimal() + path): tensor for path, tensor in found}


def examples(model: LoadedModel, inputs: Sequence[TensorSpec]) -> tuple[Any, ...]:
    """Inputs that any model takes. A mask has both of its values, so that no short cut for a full one is traced."""
    generator, made = torch.Generator().manual_seed(0), []
    for spec in inputs:
        dtype, hint = getattr(torch, spec.dtype), model.facts.hints.get(spec.name)
        if dtype.is_floating_point:
            made.append(torch.rand(spec.opt_shape, generator=generator, dtype=dtype))
            continue
        made.append(torch.full(spec.opt_shape, int(hint is None or hint.high != 0), dtype=dtype))
        if "mask" in spec.name and len(spec.opt_shape) > 1 and spec.opt_shape[-1] > 1:
            made[-1][..., -1] = 0
    return tuple(made)


def uneven_examples(model: LoadedModel, inputs: Sequence[TensorSpec]) -> tuple[Any, ...]:
    """They rise along each free axis, and its last step stands out. Even noise would not show a step that is lost."""
    made = examples(model, inputs)
    for tensor, spec in zip(made, inputs, strict=True):
        for axis, size in enumerate(spec.shape or ()):
            if isinstance(size, SizeRange) and size.opt > 1:
                steps = tensor.transpose(axis, -1)
                if tensor.is_floating_point():
                    steps[..., :-1] *= torch.linspace(0.3, 0.6, size.opt - 1)
                else:
                    steps[..., -1] = 0
    return made
