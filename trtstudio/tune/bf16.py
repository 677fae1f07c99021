"""The candidate with the whole model in BF16."""

from __future__ import annotations

from trtstudio.build.targets import BuildSettings, find_gpu
from trtstudio.core.options import Machine
from trtstudio.core.results import Candidate
from trtstudio.rewrite.bf16 import to_bf16
from trtstudio.rewrite.fp16 import fp16_nodes
from trtstudio.tune.recipe import GraphRecipe
from trtstudio.tune.tuner import BuiltCandidate, Tuner

_AMPERE = (8, 0)


def obstacle(settings: BuildSettings, machine: Machine) -> str:
    """Empty where the engine's GPUs have BF16."""
    gpu = find_gpu(machine)
    if settings.target in ("turing", "dla") or (gpu and gpu.capability < _AMPERE):
        return "BF16 needs a GPU from Ampere (RTX 30, A100) on: Turing, older cards and a DLA do not have it."
    return ""


def try_bf16(tuner: Tuner) -> BuiltCandidate:
    if not any(fp16_nodes(model, any_range=True) for model in tuner.engine_graphs()):
        return BuiltCandidate(Candidate("bf16", remark="The model has no layer that gains from BF16."))
    return tuner.attempt_in_16_bits(Candidate("bf16"), GraphRecipe(to_bf16, rewrites_first=True), imitated=to_bf16)
