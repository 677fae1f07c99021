"""The FP32 candidate and, where the GPU's rounding harms it, the same at full precision."""

from __future__ import annotations

import shutil
from dataclasses import replace

from trtstudio.core.events import tell
from trtstudio.core.results import Candidate, Comparison
from trtstudio.core.summary import error_text
from trtstudio.measure.compare import GPU_TOLERANCE
from trtstudio.rewrite.full_precision import to_full_precision
from trtstudio.tune.recipe import GraphRecipe
from trtstudio.tune.tuner import BuiltCandidate, Tuner

TOO_NEAR = GPU_TOLERANCE / 2  # other inputs will go further than the samples did


def gpu_error(attempt: BuiltCandidate) -> float:
    comparison = attempt.candidate.comparison
    return (comparison.error or 0.0) if comparison and comparison.on_gpu else 0.0


def measure_fp32(tuner: Tuner, built: BuiltCandidate, on_cpu: Comparison) -> BuiltCandidate:
    """With the rewrites for speed, if there are any and it passes; or else as it is `built` already."""
    written, setbacks = tuner.write(Candidate("fp32"), GraphRecipe()), tuner.setbacks
    if not written.candidate.rewrites:
        built = replace(built, recipe=written.recipe)
    elif (rewritten := tuner.build(written)).acceptable:
        return rewritten
    assert written.folder
    shutil.rmtree(written.folder)
    tuner.setbacks = setbacks
    return tuner.measure(built, on_cpu)


def most_accurate(tuner: Tuner, plain: BuiltCandidate) -> BuiltCandidate:
    """`plain` is judged already. The slower engine must pass where it fails, or halve its error."""
    error, wrong = gpu_error(plain), tuner.has_gpu and not plain.acceptable
    if error <= TOO_NEAR and not wrong:
        return plain
    tell("The engine's answers are further off than usual. Building it again at full precision.")
    remark = f"Built at full precision, which is slower: the GPU's usual rounding gave an error of {error_text(error)}."
    full = tuner.attempt(Candidate("fp32", remark=remark), GraphRecipe(to_full_precision, rewrites_first=True))
    return full if tuner.has_gpu and full.acceptable and (wrong or gpu_error(full) <= error / 2) else plain
