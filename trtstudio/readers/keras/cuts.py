"""Offers to end a model before a layer that only training needs."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from trtstudio.core.findings import Cut, Problem
from trtstudio.readers.keras.architecture import Layer
from trtstudio.readers.keras.layers.activation import saved_name
from trtstudio.readers.keras.obstacles import is_ctc_loss
from trtstudio.readers.keras.shared.sampling import VAE
from trtstudio.readers.keras.trace import LayerOutput, Trace


def _purpose(layer: Layer) -> str:
    """Empty for a layer that may be a part of the answer."""
    saved, form = layer.config.get("function"), layer.config.get("function_type")
    named = form == "function" or isinstance(saved, dict)
    words = f"{layer.name} {layer.saved_as} {saved_name(saved) if named else ''}".lower()
    if layer.origin is VAE:
        return "draws a variational autoencoder's code"
    if layer.weights or "decod" in words:
        return ""
    if "ctc" in words or is_ctc_loss(layer):
        return "works out the CTC loss, which only training needs"
    return "seems to work out a loss, which only training needs" if re.search("loss|variationallayer", words) else ""


def offer_cut(
    trace: Trace, outputs: Sequence[LayerOutput], needed: set[str], problems: Sequence[Problem]
) -> tuple[tuple[Problem, ...], Cut | None]:
    """Only where the cut avoids every problem. Their advice then begins with it."""
    purposes = {it.node: purpose for it in problems if (purpose := _purpose(trace.steps[it.node].layer))}
    lost, learned = set(purposes), set[str]()
    kept = dict.fromkeys(outputs)
    for name, step in trace.steps.items():
        reads = {port.node for port in step.reads}
        learned |= {name} if step.layer.weights or reads & learned else set()
        lost |= {name} if reads & lost else set()
        kept |= dict.fromkeys(step.reads if name in purposes and name in needed else ())
    ends = tuple(str(port) for port in kept if port.node in learned - lost)
    if not purposes or not ends or any(problem.node not in lost for problem in problems):
        return tuple(problems), None
    node, purpose = next(iter(purposes.items()))
    cut = Cut(f"'{node}' {purpose}. End the model before it, at {' and '.join(map(repr, ends))}.", outputs=ends)
    flags = shlex.join(word for name in ends for word in ("--output", name))

    def advised(problem: Problem) -> Problem:
        advice = f"It {purposes[problem.node]}: end the model before it ({flags})."
        return replace(problem, advice=f"{advice} {problem.advice}" if "draws" in purposes[problem.node] else advice)

    return tuple(advised(problem) if problem.node in purposes else problem for problem in problems), cut
