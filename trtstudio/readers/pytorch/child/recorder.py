"""Watches a module run, and notes its layers: each call of an innermost module, and each function between them."""

from __future__ import annotations

import contextlib
import linecache
import math
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from trtstudio.core.graph import Role, SourceNode, shape_text, shortened
from trtstudio.readers.pytorch.child.loading import tensors_in
from trtstudio.readers.pytorch.loader import LoadedModel

MARK = re.compile(r"@(\d+)@")  # in a traced node's name: the place of its layer
_ACTIVATION = re.compile(r"(?i)relu6?|[cegs]i?e?lu|mish|swish|(hard)?(sigmoid|tanh|swish)|softplus|(leaky_?|p)relu")
_READS_NO_VALUES = re.compile(r"(sym_)?(size|numel)|new_\w+|\w+_like")
_READS_FIRST = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
_TO_PYTHON = {"bool", "int", "float", "index", "item", "tolist", "numpy", "array", "equal", "allclose"}
_KNOW_OF_TRACING = ("torch", "transformers")


def role_of(op: str) -> Role:
    if "norm" in op.lower():
        return "normalisation"
    return "activation" if _ACTIVATION.fullmatch(op.removesuffix("Activation")) else "layer"


def scope_of(path: str) -> tuple[str, ...]:
    return tuple(filter(None, path.split(".")))


def layer_of(module: Any, path: str, op: str = "") -> SourceNode:
    op, weights = op or getattr(module, "original_name", type(module).__name__), dict(module.named_parameters())
    settings = {key: shortened(text) for key, text in re.findall(r"(\w+)=(\([^)]*\)|[^,]+)", module.extra_repr())}
    with untraced():
        settings |= {key: shape_text(tuple(weight.shape)) for key, weight in weights.items()}
        count = sum(weight.numel() for weight in weights.values())
    return SourceNode(path, op, (), role_of(op), scope_of(path)[:-1], (), settings, count)


def is_innermost(module: Any) -> bool:
    if isinstance(module, torch.nn.Sequential | torch.nn.MultiheadAttention):
        return not isinstance(module, torch.nn.Sequential)
    return all(name == "parametrizations" for name, _ in module.named_children())


class _Enough(BaseException):
    """Stops a run, through any handler in the model's code."""


class UniqueNames:
    def __init__(self, taken: Collection[str]) -> None:
        self._uses = Counter(iter(taken))  # a mapping's values are no counts

    def __call__(self, name: str) -> str:
        """A module's second call is `relu#2`."""
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"


class Recorder(TorchFunctionMode):
    """While the module is traced, it also marks each traced operator with its layer."""

    def __init__(self, model: LoadedModel, keep: Collection[str] = (), put: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.layers: list[SourceNode] = []
        self.kept: dict[str, Any] = {}  # the first result of each layer in `keep`
        self.decisions: list[str] = []  # layers whose values Python read, which a trace would freeze
        self.running: int | None = None  # the place of the layer that has begun and not ended
        self._model, self._keep, self._put = model, keep, put or {}
        self._makers = WeakIdKeyDictionary()  # the layer of each tensor that depends on an input's values
        self.paths: list[str] = []  # of the modules that are running
        self._stops = False
        self._unique = UniqueNames(())

    def run(self, inputs: Sequence[Any], stop_when_kept: bool = False) -> Any:
        """What the module gives, or None where it was stopped."""
        self._stops = stop_when_kept
        for spec, tensor in zip(self._model.facts.inputs, inputs, strict=True):
            self._makers[tensor] = self._unique(spec.name)
            self.layers.append(SourceNode(spec.name, "Input", role="input", shapes=_shapes([tensor])))
        with contextlib.suppress(_Enough), self._hooks(), self:
            if replay := getattr(self._model.module, "replay_for_recorder", None):  # a program, which has no modules
                return replay(self, inputs)
            return self._model.module(*inputs)

    @contextlib.contextmanager
    def _hooks(self) -> Iterator[None]:
        own = self._model.module if self._model.named_after is None else self._model.named_after
        with contextlib.ExitStack() as hooks:
            for path, module in own.named_modules():
                if path and not isinstance(module, torch.jit.ScriptModule):
                    self._watch(module, path, hooks)
            yield

    def _watch(self, module: Any, path: str, hooks: contextlib.ExitStack) -> None:
        began: list[bool] = []
        layer = layer_of(module, path) if is_innermost(module) else None

        def before(_: Any, args: Any, kwargs: Any) -> None:
            self.paths.append(path)
            began.append(layer is not None and self.running is None)
            if layer and began[-1]:
                self.begin(layer, (args, kwargs))

        def after(_module: Any, _args: Any, result: Any) -> Any:
            self.paths.pop()
            return self.end(result) if began.pop() else result

        hooks.callback(module.register_forward_pre_hook(before, with_kwargs=True, prepend=True).remove)
        hooks.callback(module.register_forward_hook(after).remove)

    def _sources(self, arguments: Any) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._makers[item] for _, item in tensors_in(arguments) if item in self._makers))

    def begin(self, layer: SourceNode, arguments: Any) -> None:
        self.running = len(self.layers)
        self.layers.append(replace(layer, name=self._unique(layer.name), inputs=self._sources(arguments)))
        if state := torch._C._get_tracing_state():
            state.push_scope(f"Layer::@{self.running}@")

    def end(self, result: Any) -> Any:
        assert self.running is not None
        if state := torch._C._get_tracing_state():
            state.pop_scope()
        layer = self.layers[self.running]
        result = self._put.get(layer.name, result)
        tensors = [tensor for _, tensor in tensors_in(result)]
        self.layers[self.running] = replace(layer, shapes=_shapes(tensors))
        if layer.name in self._keep and tensors:
            self.kept[layer.name] = tensors[0].clone()  # the next layer may work in place
        self._makers.update((tensor, layer.name) for tensor in tensors if layer.inputs)
        self.running = None
        if self._stops and len(self.kept) == len(self._keep):
            raise _Enough
        return result

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, op = kwargs or {}, getattr(function, "__name__", "call").partition(".")[0].strip("_")
        sources = self._sources(args[:1] if op in _READS_FIRST else (args, kwargs))
        if not sources or _READS_NO_VALUES.fullmatch(op):
            return function(*args, **kwargs)
        if op in _TO_PYTHON and not _is_tensor_cast(function) and _decides():
            self.decisions.append(sources[0])
        if self.running is not None or op in ("get", "dim", "len"):
            result = function(*args, **kwargs)
            if op != "len" and not isinstance(result, torch.Size):
                self._makers.update((tensor, sources[0]) for _, tensor in tensors_in(result))
            return result
        path = self.paths[-1] if self.paths else ""
        weights = sum(map(math.prod, _shapes([it for it in args if isinstance(it, torch.nn.Parameter)])))
        layer = SourceNode(f"{path}.{op}".lstrip("."), op, (), role_of(op), scope_of(path), parameters=weights)
        self.begin(layer, (args, kwargs))
        result = function(*args, **kwargs)
        if op == "setitem":
            self._makers[args[0]] = self.layers[-1].name
        return self.end(result)


def _is_tensor_cast(function: Any) -> bool:
    return function.__name__ in ("bool", "int", "float")


def _decides() -> bool:
    """False for an assertion, and within the libraries that take care of being traced."""
    frame = sys._getframe(2)
    while frame.f_globals.get("__name__") in ("torch.overrides", "torch._tensor") and frame.f_back:
        frame = frame.f_back
    this, following = (linecache.getline(frame.f_code.co_filename, frame.f_lineno + n).lstrip() for n in (0, 1))
    is_check = this.startswith(("assert ", "print(")) or (this.startswith("if ") and following.startswith("raise "))
    return not is_check and frame.f_globals.get("__name__", "").partition(".")[0] not in _KNOW_OF_TRACING


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """In a trace even a size is a tensor, and reading one adds an operator."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)


def _shapes(tensors: Sequence[Any]) -> tuple[tuple[int, ...], ...]:
    with untraced():
        return tuple(tuple(tensor.shape) for tensor in tensors)
