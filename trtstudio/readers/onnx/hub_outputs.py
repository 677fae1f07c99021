"""Ends a model that was exported from transformers as its library's pipeline does: with scores, or one embedding."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from onnx import TensorProto

from trtstudio.core.findings import Change
from trtstudio.ir.builder import GraphBuilder, tensor_spec
from trtstudio.ir.graph import arrange
from trtstudio.ir.lowered import Lowered
from trtstudio.ir.provenance import sources_of
from trtstudio.readers import hub_config
from trtstudio.readers.onnx.hub_files import CONFIG, POOLING, ExportedFolder
from trtstudio.runtime.spec import TensorSpec

_STATES, _SENTENCE = ("last_hidden_state", "token_embeddings"), "sentence_embedding"
_NO_POOLING = "The folder's steps make an embedding in a way that only its PyTorch weights allow. Drop those instead."


def outputs_of(lowered: Lowered) -> dict[str, TensorSpec]:
    return {spec.name: spec for spec in map(tensor_spec, lowered.model.graph.output)}


def add_scores(lowered: Lowered, logits: TensorSpec, folder: ExportedFolder) -> None:
    classes = logits.opt_shape[-1]
    if not (labels := folder.labels(classes)):
        return
    name, lowered.declared_task, takes_sigmoid = hub_config.scoring_of(folder.settings(CONFIG), classes)
    lowered.labels = labels
    if takes_sigmoid:
        with _in_place_of_outputs(lowered, logits, name) as (graph, name):
            graph.output(graph.op("Sigmoid", logits.name), replace(logits, name=name))


def add_pooling(lowered: Lowered, folder: ExportedFolder) -> None:
    """A folder that names no steps gets the mean, as it does in sentence-transformers."""
    outputs, steps, modes = outputs_of(lowered), folder.steps(), hub_config.pooling_modes(folder.settings(POOLING))
    if _SENTENCE in outputs:
        arrange(lowered.model.graph.output, [it for it in lowered.model.graph.output if it.name == _SENTENCE])
        lowered.declared_task = "embed"
        return
    if not (states := next((outputs[name] for name in _STATES if name in outputs), None)):
        return
    if steps - {"Transformer", "Pooling", "Normalize"} or modes not in (["mean"], ["cls"]):
        lowered.changes.append(Change(_NO_POOLING, warning=True))
        return
    with _in_place_of_outputs(lowered, states, "embedding") as (graph, name):
        axis = graph.integers([1])
        if modes == ["cls"]:
            pooled = graph.op("Gather", states.name, graph.integers(0), axis=1)
        else:
            mask = graph.op("Cast", hub_config.MASK, to=TensorProto.FLOAT)
            shares = graph.op("Div", mask, graph.op("Max", graph.op("ReduceSum", mask, axis), graph.constant(1)))
            weighted = graph.op("Mul", states.name, graph.op("Unsqueeze", shares, graph.integers([2])))
            pooled = graph.op("ReduceSum", weighted, axis, keepdims=0)
        if "Normalize" in steps:
            pooled = graph.op("Div", pooled, graph.op("Max", graph.op("ReduceL2", pooled, axis), graph.constant(1e-12)))
        graph.output(pooled, TensorSpec(name, states.dtype, states.shape and states.shape[::2]))
    lowered.declared_task = "embed"
    lowered.changes.append(hub_config.pooling_change(modes, "Normalize" in steps))


@contextlib.contextmanager
def _in_place_of_outputs(lowered: Lowered, kept: TensorSpec, name: str) -> Iterator[tuple[GraphBuilder, str]]:
    """A builder whose nodes belong to the maker of `kept`, and a free name for the new output."""
    graph = lowered.model.graph
    del graph.output[:]
    maker = next(node for node in graph.node if kept.name in node.output)
    name = (builder := GraphBuilder(graph)).fresh(name)
    with builder.source(*sources_of(maker)):
        yield builder, name
