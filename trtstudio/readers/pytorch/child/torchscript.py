"""A TorchScript file, scripted or traced."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

import torch

from trtstudio.core.errors import UserError
from trtstudio.readers.pytorch.child.loading import WAS_TRAINING, words_of
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.readers.pytorch.pickles import traced_inputs
from trtstudio.runtime.spec import Size, TensorSpec

_NOTES = "config.txt"  # in which Ultralytics writes the task and the class names
_HAVE_A_MODE = ("dropout", "feature_dropout", "alpha_dropout", "batch_norm", "lstm", "gru", "rnn_tanh", "rnn_relu")


def load_script(path: Path) -> LoadedModel:
    import torchvision  # noqa: F401  # which brings operators of its own

    try:
        with path.open("rb") as file:
            module = torch.jit.load(file, map_location="cpu", _extra_files=(extra := {_NOTES: b""}))
        arguments = module.forward.schema.arguments[1:]
    except Exception as error:
        raise UserError(
            f"PyTorch cannot open {path.name} as a model. Give the model's weights instead, or save it again. "
            f"It says: {words_of(error)}."
        ) from error
    needed = [argument for argument in arguments if not argument.has_default_value()] or arguments[:1]
    if other := next(
        (
            argument
            for argument in needed
            if "Tensor" not in str(argument.type) or "[" in str(argument.type).removeprefix("Optional[")
        ),
        None,
    ):
        raise UserError(
            f"The model's input '{other.name}' is of the type {other.type}, and an engine takes only tensors. "
            "Save a model whose forward takes tensors alone."
        )
    inputs, usual = (
        [TensorSpec(argument.name.partition(".")[0], "", None) for argument in needed],
        dict[str, tuple[Size, ...]](),
    )
    traced = traced_inputs(path)
    if len(traced) == len(inputs):
        for place, example in enumerate(traced):
            dtype = "float32" if "float" in example.storage.dtype else example.storage.dtype
            inputs[place] = TensorSpec(inputs[place].name, dtype, (None,) * len(example.shape))
            usual[inputs[place].name] = example.shape
    changes = (WAS_TRAINING,) * any([_leave_training(inner) for inner in module.modules()])  # noqa: C419
    notes = {}
    with contextlib.suppress(ValueError, AttributeError, KeyError, TypeError):
        written = json.loads(extra[_NOTES])
        notes = {key: str(value) for key, value in written.items()}
        if not usual:
            usual = {inputs[0].name: tuple(written.get("shape") or (1, written.get("channels", 3), *written["imgsz"]))}
            inputs[0] = TensorSpec(inputs[0].name, "float32", (None,) * 4)
    facts = ModelFacts("TorchScript", tuple(inputs), usual_shapes=usual, notes=notes, changes=changes)
    return LoadedModel(module, facts)


def _leave_training(module: Any) -> bool:
    """A trace has its mode written into each layer, where eval() does not reach."""
    changed = False
    for method in module._c._method_names() if "torch.nn.modules" in module._c.qualified_name else ():
        graph = module._c._get_method(method).graph
        for node in (
            node for kind in _HAVE_A_MODE for end in ("", "_") for node in graph.findAllNodes(f"aten::{kind}{end}")
        ):
            given = dict(
                zip((it.name for it in torch._C.parse_schema(node.schema()).arguments), node.inputs(), strict=True)
            )
            has_statistics = "running_mean" not in given or given["running_mean"].node().kind() != "prim::Constant"
            for place, (name, value) in enumerate(given.items()):
                if name in ("train", "training") and value.toIValue() is True and has_statistics:
                    off = graph.insertConstant(False)
                    off.node().moveBefore(node)
                    node.replaceInput(place, off)
                    changed = True
    return changed
