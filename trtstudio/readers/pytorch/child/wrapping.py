"""Gives a module of the user's the plain interface of an engine, where its kind calls for that."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import torch
from torchvision.models import segmentation

from trtstudio.core.findings import Change
from trtstudio.readers.pytorch.child.detectors import DETECTORS, as_detector
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts

_SEGMENTERS = (segmentation.FCN, segmentation.DeepLabV3, segmentation.LRASPP)
_A_STATE = re.compile(r"(?i)(prev_|init_|initial_)?(hidden|hx?|hc|h_?0|(hidden_)?states?)")


class _Masks(torch.nn.Module):
    """Without the second output, which serves only training."""

    def __init__(self, segmenter: Any) -> None:
        super().__init__()
        self.segmenter = segmenter

    def forward(self, image: Any) -> Any:
        return self.segmenter(image)["out"]


class _FromRest(torch.nn.Module):
    """PyTorch's recurrent layers start from zeros when their state is None."""

    def __init__(self, recurrent: Any) -> None:
        super().__init__()
        self.recurrent = recurrent

    def forward(self, *inputs: Any) -> Any:
        return self.recurrent(*inputs, None)


def wrapped(module: Any, facts: ModelFacts) -> LoadedModel:
    if isinstance(module, DETECTORS):
        return as_detector(module, facts)
    if isinstance(module, _SEGMENTERS):
        return LoadedModel(_Masks(module), replace(facts, task="segment"), module)
    *others, last = facts.inputs
    # An LSTM's state is a pair, which no one input of an engine can be.
    if others and _A_STATE.fullmatch(last.name) and any(isinstance(it, torch.nn.LSTM) for it in module.modules()):
        change = Change(f"Each sequence starts from a state of zeros, in place of '{last.name}'.", warning=True)
        facts = replace(facts, inputs=tuple(others), changes=(*facts.changes, change))
        return LoadedModel(_FromRest(module), facts, module)
    return LoadedModel(module, facts)
