"""The FP16 candidate and, where it fails, the layers at fault."""

from __future__ import annotations

import collections
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx
from onnx import TensorProto

from trtstudio.build.engine import BuildError
from trtstudio.core.errors import EngineDoesNotCompile
from trtstudio.core.events import Progress, StageStarted, emit, tell
from trtstudio.core.options import Overflow
from trtstudio.core.results import Candidate
from trtstudio.ir.provenance import sources_of
from trtstudio.measure.compare import GPU_TOLERANCE
from trtstudio.measure.ranges import largest_values
from trtstudio.rewrite.bf16 import to_bf16
from trtstudio.rewrite.fp16 import FP16_MAX, element_types, fp16_nodes, to_fp16
from trtstudio.rewrite.fp16_masks import soften_masks
from trtstudio.tune import bf16
from trtstudio.tune.recipe import GraphRecipe
from trtstudio.tune.tuner import IMITATED_TOLERANCE, BuiltCandidate, Tuner, build_segments

HEADROOM = 2  # other inputs will go further than the samples did
SEARCH_SECONDS = 120


@dataclass(frozen=True)
class _Mix:
    """FP16, but for the ONNX nodes that are named."""

    softens_masks: bool
    fp32: frozenset[str] = frozenset()
    bf16: frozenset[str] = frozenset()
    imitate: bool = False

    def __call__(self, model: onnx.ModelProto) -> onnx.ModelProto:
        if self.softens_masks:
            soften_masks(model)
        half = to_fp16(model, self.fp32 | self.bf16, self.imitate)
        return to_bf16(half, self.bf16) if self.bf16 else half


def try_fp16(tuner: Tuner, overflow: Overflow = "auto", softens_masks: bool = True) -> list[BuiltCandidate]:
    """Plain FP16 and, where that fails or comes near overflow, what mends it. From the most exact to the least."""
    emit(StageStarted("rewrite", "FP16"))
    sources, overflowing = survey(tuner, softens_masks)
    if not sources:
        return [BuiltCandidate(Candidate("fp16", remark="The model has no layer that gains from FP16."))]
    mix, setbacks = _Mix(softens_masks), tuner.setbacks
    plain = _attempt(tuner, mix, sources)
    if not plain.acceptable and softens_masks and _softening_harms(tuner):
        tuner.setbacks = setbacks
        return try_fp16(tuner, overflow, softens_masks=False)
    if plain.folder is None or (plain.acceptable and not overflowing):
        return [plain]
    in_bf16 = []
    if overflowing:
        remark = f"Values grow too large for FP16 in {named(_in_order(overflowing, sources))}."
        tell(remark)
        plain = BuiltCandidate(replace(plain.candidate, remark=remark))
        is_raced = tuner.has_gpu and tuner.timing and overflow == "auto"
        if overflow != "fp32" and not bf16.obstacle(tuner.settings, tuner.machine):
            in_bf16 = _in_bf16(tuner, replace(mix, bf16=frozenset(overflowing)), sources, is_raced)
        is_mended = any(attempt.is_proved for attempt in in_bf16)
        if is_mended and not is_raced:
            return [plain, *in_bf16]
        mixed = _attempt(tuner, replace(mix, fp32=frozenset(overflowing)), sources)
        if is_mended or mixed.acceptable or mixed.folder is None:
            return [plain, mixed, *in_bf16]
    tell("FP16 changes the answers. Looking for the layers at fault.")
    emit(StageStarted("verify", "finding the layers that need FP32"))
    suspects = [name for name in sources if name not in overflowing]
    keep = overflowing | at_fault(
        suspects, lambda kept: _passes(tuner, replace(mix, fp32=frozenset(overflowing | kept)))
    )
    if len(keep) in (0, len(sources)):
        return [plain, *in_bf16]
    return [plain, _attempt(tuner, replace(mix, fp32=frozenset(keep)), sources), *in_bf16]


def _in_bf16(tuner: Tuner, mix: _Mix, sources: Mapping[str, tuple[str, ...]], is_raced: bool) -> list[BuiltCandidate]:
    """The layers that overflow. The whole model is less exact, and so is tried only where it may build or be faster."""
    setbacks = tuner.setbacks
    attempts = [_attempt(tuner, mix, sources)] if len(mix.bf16) < len(sources) else []
    if not (attempts and attempts[0].folder) or (is_raced and attempts[0].is_proved):
        attempts.append(bf16.try_bf16(tuner))
    tuner.setbacks = setbacks  # FP32 is still to be tried, so the batch has cost nothing yet
    return attempts


def _softening_harms(tuner: Tuner) -> bool:
    """It can where every score of a row is masked, and the row's answer counts."""

    def softened(model: onnx.ModelProto) -> onnx.ModelProto:
        soften_masks(model)
        return model

    if not any(map(soften_masks, tuner.engine_graphs())):
        return False
    with tuner.temporary(softened) as folder:
        return tuner.compare(folder, max(IMITATED_TOLERANCE, tuner.cpu_tolerance), cpu=True).outcome == "failed"


def at_fault(suspects: Sequence[str], passes: Callable[[set[str]], bool], seconds: float = SEARCH_SECONDS) -> set[str]:
    """Starting from all in FP32, give ever smaller runs back to FP16 while `passes` holds. The rest are at fault."""
    kept = set(suspects)
    runs = collections.deque(_halves(suspects))
    started = time.monotonic()
    while runs and (spent := time.monotonic() - started) < seconds:
        emit(Progress(spent / seconds, f"{len(kept)} layers left to clear"))
        run = runs.popleft()
        if passes(kept.difference(run)):
            kept.difference_update(run)
        else:
            runs.extend(_halves(run))
    return kept


def _halves(run: Sequence[str]) -> list[Sequence[str]]:
    return [run[: len(run) // 2], run[len(run) // 2 :]] if len(run) > 1 else []


def survey(tuner: Tuner, softens_masks: bool) -> tuple[dict[str, tuple[str, ...]], set[str]]:
    """The source nodes of each ONNX node that can run in FP16, and those of them that would overflow."""
    sources, overflowing = {}, set()
    inputs = list(tuner.segment_inputs(tuner.samples))
    for model in tuner.engine_graphs():
        if softens_masks:
            soften_masks(model)
        names, types = set(fp16_nodes(model)), element_types(model)
        weights = {weight.name for weight in model.graph.initializer}
        touched = {}
        for node in model.graph.node:
            if node.name in names:
                sources[node.name] = sources_of(node)
                floats = (name for name in (*node.input, *node.output) if types.get(name) == TensorProto.FLOAT)
                touched[node.name] = [name for name in floats if name not in weights]
        largest = largest_values(model, dict.fromkeys(name for names in touched.values() for name in names), inputs)
        overflowing |= {
            node for node, names in touched.items() if any(largest[name] > FP16_MAX / HEADROOM for name in names)
        }
    return sources, overflowing


def _passes(tuner: Tuner, mix: _Mix) -> bool:
    with tuner.temporary(replace(mix, imitate=not tuner.has_gpu)) as folder:
        if not tuner.has_gpu:
            return tuner.compare(folder, IMITATED_TOLERANCE, cpu=True).outcome != "failed"
        try:
            build_segments(folder, tuner.export_spec, tuner.settings)
            return tuner.compare(folder, GPU_TOLERANCE, cpu=False).outcome != "failed"
        except (BuildError, EngineDoesNotCompile):
            return False


def source_nodes(names: Iterable[str], sources: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(source for name in names for source in sources[name]))


def _in_order(keep: Collection[str], sources: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    return source_nodes((name for name in sources if name in keep), sources)


def named(nodes: Sequence[str]) -> str:
    return ", ".join(f"'{node}'" for node in nodes[:4]) + (f" and {len(nodes) - 4} more" if len(nodes) > 4 else "")


def _attempt(tuner: Tuner, mix: _Mix, sources: Mapping[str, tuple[str, ...]]) -> BuiltCandidate:
    candidate, nodes = Candidate("fp16"), _in_order(mix.fp32 | mix.bf16, sources)
    if mix.fp32:
        candidate = Candidate("mixed", fp32_nodes=nodes, remark=f"Kept in FP32: {named(nodes)}.")
    elif mix.bf16:
        candidate = Candidate("mixed_bf16", bf16_nodes=nodes, remark=f"In BF16: {named(nodes)}.")
    return tuner.attempt_in_16_bits(candidate, GraphRecipe(mix), imitated=replace(mix, imitate=True))
