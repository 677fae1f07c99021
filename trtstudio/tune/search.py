"""Tries the precisions that were asked for, and keeps the fastest that holds its answers or its accuracy."""

from __future__ import annotations

from dataclasses import replace

from trtstudio.core.errors import UserError
from trtstudio.core.options import Options
from trtstudio.core.results import Candidate, Comparison
from trtstudio.measure.compare import GPU_TOLERANCE
from trtstudio.measure.samples import Samples
from trtstudio.tune import bf16, int8
from trtstudio.tune.fp16 import try_fp16
from trtstudio.tune.fp32 import gpu_error, measure_fp32, most_accurate
from trtstudio.tune.tuner import BuiltCandidate, Tuner

# A lower precision is less exact, so it must win by more than a timing's own noise.
WORTH_IT = 0.98


def search(
    tuner: Tuner, options: Options, samples: Samples, fp32: BuiltCandidate, on_cpu: Comparison
) -> tuple[list[BuiltCandidate], BuiltCandidate]:
    """Every candidate, and the one to export. `fp32` is built already, and `on_cpu` is its graph's comparison."""
    precision = options.precision
    if precision == "int8":
        attempts = int8.try_int8(tuner, options)
        if not (built := [attempt for attempt in attempts if attempt.folder]):
            raise UserError(f"{attempts[0].candidate.remark} Choose another precision.")
        return attempts, built[-1]
    if precision in ("fp16", "bf16"):
        attempts = try_fp16(tuner, options.overflow) if precision == "fp16" else [bf16.try_bf16(tuner)]
        if proved := [attempt for attempt in attempts if attempt.is_proved]:
            return attempts, fastest(proved)
        # BF16 is less exact than FP16, so without a proof it is kept only for one who asked for it.
        asked = [it for it in attempts if precision == "bf16" or "bf16" not in it.candidate.precision][-1]
        if asked.folder:
            return attempts, asked
        tuner.remarks.append(f"{asked.candidate.remark} The engine is FP32.")
        attempts.insert(0, most_accurate(tuner, measure_fp32(tuner, fp32, on_cpu)))
        return attempts, attempts[0]
    plain = measure_fp32(tuner, fp32, on_cpu)
    # Full precision is slow to build, so where plain FP32 passes it waits to see whether a lower precision wins.
    can_wait = precision == "auto" and plain.acceptable and gpu_error(plain) <= GPU_TOLERANCE
    attempts = [plain if can_wait else most_accurate(tuner, plain)]
    if precision == "fp32":
        return attempts, attempts[0]
    if not tuner.has_gpu and samples.kind == "generated":
        remark = "Not tried: with no GPU, only your own samples can show that FP16 is safe."
        return [*attempts, BuiltCandidate(Candidate("fp16", remark=remark))], attempts[0]
    # FP32 that does not compile, fails even at full precision, or fails on Turing, says nothing about the digits that
    # the model needs. FP16 has other kernels, and must pass by itself.
    is_telling = plain.folder and attempts[0].acceptable and tuner.settings.target != "turing"
    if is_telling and (gpu_error(plain) > GPU_TOLERANCE or (tuner.has_gpu and not plain.acceptable)):
        remark = "Not tried: on these inputs the model needs more digits than FP16 has."
        return [*attempts, BuiltCandidate(Candidate("fp16", remark=remark))], attempts[0]
    attempts += try_fp16(tuner, options.overflow)
    is_timed = tuner.has_gpu and tuner.timing
    untimed = "" if is_timed or tuner.judge else "Not tried: only a timing on a GPU can show that INT8 pays."
    if obstacle := int8.obstacle(samples, tuner.settings, "Not tried: it") or untimed:
        attempts.append(BuiltCandidate(Candidate("int8", remark=obstacle)))
    else:
        attempts += int8.try_int8(tuner, replace(options, int8_recipe=None), fastest(attempts).candidate.timing)
    if can_wait and fastest(attempts) is plain:
        attempts[0] = most_accurate(tuner, plain)
    chosen = fastest(attempts)
    if tuner.judge and not is_timed:
        tuner.remarks.append(
            f"No speed was measured. {chosen.candidate.title} was kept as the lowest precision that passed, "
            "since a lower one is usually faster."
        )
    elif not tuner.has_gpu:
        tuner.remarks.append("With no GPU to time them, the precision was chosen from the comparison on the CPU.")
    return attempts, chosen


def fastest(attempts: list[BuiltCandidate]) -> BuiltCandidate:
    """`attempts` runs from the most exact to the least. Only a proof, never an inconclusive result, displaces FP32."""
    best = attempts[0]
    for attempt in attempts[1:]:
        if attempt.is_proved:
            timing, to_beat = attempt.candidate.timing, best.candidate.timing
            if not (best.acceptable and timing and to_beat) or timing.median_ms < WORTH_IT * to_beat.median_ms:
                best = attempt
    return best
