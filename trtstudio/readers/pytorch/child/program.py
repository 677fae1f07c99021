"""A .pt2 file: the graph that torch.export wrote, run as a module."""

from __future__ import annotations

import itertools
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

from trtstudio.core.errors import UserError
from trtstudio.core.graph import SourceNode
from trtstudio.readers.pytorch.child.loading import WAS_TRAINING, words_of
from trtstudio.readers.pytorch.child.recorder import Recorder, layer_of, role_of, scope_of
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.runtime.spec import Size, TensorSpec

_A_GPU = re.compile(rb'"type": "(cuda|mps|xpu)", "index": \w+')
_INNERMOST = re.compile(r"torch\.nn\.modules\.(?!container|transformer)")
_OTHER_FLOATS = (torch.float16, torch.bfloat16, torch.float64)


class ProgramModule(torch.nn.Module):
    def __init__(self, graph: Any, results: Any) -> None:
        super().__init__()
        self._results = results
        self.__dict__["_graph"] = graph
        self._modules, self._parameters, self._buffers = graph._modules, graph._parameters, graph._buffers

    def forward(self, *inputs: Any) -> Any:
        return _pytree.tree_unflatten(self._graph.forward(*inputs), self._results)

    def replay_for_recorder(self, recorder: Recorder, inputs: Sequence[Any]) -> Any:
        """Runs node by node, and tells the recorder of the module calls that the nodes came from."""
        runner = _SizeKeeper(self._graph)
        runner.args_iter = iter(inputs)
        # As a list, since their own iterator starts again after its end.
        for (key, path, kind), group in itertools.groupby(list(self._graph.graph.nodes), _call_of):
            nodes, is_layer = list(group), bool(key and path and _INNERMOST.match(kind))
            recorder.paths[:] = [path]
            if is_layer:
                read = [runner.env[it] for node in nodes for it in node.all_input_nodes if it in runner.env]
                recorder.begin(self._layer(path, kind.rpartition(".")[2]), read)
            for node in nodes:
                runner.env[node] = runner.run_node(node)
            if is_layer:
                leaving = [node for node in nodes if node.users.keys() - set(nodes)]
                runner.env |= zip(leaving, recorder.end([runner.env[node] for node in leaving]), strict=True)
        return _pytree.tree_unflatten(runner.env[node], self._results)

    def _layer(self, path: str, op: str) -> SourceNode:
        if module := dict(self.named_modules()).get(path):
            return layer_of(module, path, op)
        return SourceNode(path, op, (), role_of(op), scope_of(path)[:-1])


class _SizeKeeper(torch.fx.Interpreter):
    """A trace follows a size only through PyTorch's Python functions, so those stand in where one is passed."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(target, "__name__", "").partition(".")[0]
        if name == "sym_size":
            return args[0].size(args[1])
        if name in ("view", "_unsafe_view", "reshape", "expand", "repeat"):
            return getattr(args[0], name.removeprefix("_unsafe_"))(args[1])
        if name in ("zeros", "ones", "full", "arange"):
            return getattr(torch, name)(*args, **kwargs)
        return target(*args, **kwargs)


def _call_of(node: Any) -> tuple[str, str, str]:
    stack = node.meta.get("nn_module_stack") if node.op == "call_function" else None
    key, (path, kind) = next(reversed(stack.items())) if stack else ("", ("", ""))
    return key, path, kind


def load_program(path: Path) -> LoadedModel:
    try:
        with tempfile.TemporaryFile() as file:
            _copy_for_cpu(path, file)
            program = torch.export.load(file)
        graph = program.module(check_guards=False)
    except Exception as error:
        raise UserError(
            f"PyTorch {torch.__version__} cannot open {path.name}. It may be from a much older or newer PyTorch: "
            f"give the model's weights instead, or export it again. It says: {words_of(error)}."
        ) from error
    values = {node: node.meta.get("val") for node in graph.graph.find_nodes(op="placeholder")}
    was_training = _for_inference(graph, {node: it for node, it in values.items() if not torch.is_tensor(it)})
    inputs, usual = [], dict[str, tuple[Size, ...]]()
    for node, value in values.items():
        if torch.is_tensor(value):
            dtype = "float32" if value.dtype.is_floating_point else str(value.dtype).removeprefix("torch.")
            inputs.append(
                TensorSpec(node.name, dtype, tuple(it if isinstance(it, int) else None for it in value.shape))
            )
            usual[node.name] = tuple(it if isinstance(it, int) else int(it.node.hint or 2) for it in value.shape)
    changes = (WAS_TRAINING,) * was_training
    facts = ModelFacts("A program of torch.export", tuple(inputs), usual_shapes=usual, changes=changes)
    return LoadedModel(ProgramModule(graph, program.call_spec.out_spec), facts)


def _copy_for_cpu(path: Path, file: Any) -> None:
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, _A_GPU.sub(b'"type": "cpu", "index": null', data) if name.endswith(".json") else data)
    file.seek(0)


def _for_inference(module: Any, constants: dict[Any, Any]) -> bool:
    """Do to the graph what eval() and float() do to a module. True if it was in training mode."""

    def plain(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            return constants.get(value, value)
        return torch.float32 if isinstance(value, torch.dtype) and value in _OTHER_FLOATS else value

    graph, was_training = module.graph, False
    for node in list(graph.nodes)[::-1]:
        node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), plain)
        if node in constants or (re.search(r"\._assert|sym_constrain", str(node.target)) and not node.users):
            graph.erase_node(node)
        elif (schema := getattr(node.target, "_schema", None)) and _INNERMOST.match(_call_of(node)[2]):
            given = dict(zip((argument.name for argument in schema.arguments), node.args, strict=False))
            has_statistics = given.get("running_mean", "batch_norm" not in schema.name)
            for place, name in enumerate(given):
                if name in ("train", "training") and given[name] is True and has_statistics:
                    node.update_arg(place, False)
                    was_training = True
    graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    return was_training
