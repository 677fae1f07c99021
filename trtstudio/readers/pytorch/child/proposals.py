"""Finds input sizes at which a model runs, for the question about them."""

from __future__ import annotations

from collections.abc import Sequence

from trtstudio.core.graph import SourceNode
from trtstudio.readers.pytorch.loader import LoadedModel
from trtstudio.runtime.spec import TensorSpec


def propose(
    model: LoadedModel, inputs: Sequence[TensorSpec]
) -> tuple[tuple[TensorSpec, ...] | None, tuple[SourceNode, ...]]:
    return None, ()
