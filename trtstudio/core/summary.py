"""Results in words, so that the window, the report and the command line say the same."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from trtstudio.core.findings import Inspection
from trtstudio.core.results import PRECISION_TITLES as PRECISION_TITLES
from trtstudio.core.results import Candidate, CandidateAccuracy, Comparison, Results, Timing, TrialOutcome, Verdict
from trtstudio.runtime.spec import TASKS
from trtstudio.runtime.wording import count

VERDICT_TITLES: dict[Verdict, str] = {
    "built": "Built",
    "checked": "Checked",
    "verified": "Verified",
    "within_budget": "Accuracy kept",
    "inconclusive": "Inconclusive",
    "mismatch": "Mismatch",
}
TASK_TITLES = {kind: title for kind, (_, title) in TASKS.items()}
_SAMPLE_NOUNS = {
    "pictures": "picture",
    "frames": "video frame",
    "pages": "page",
    "tiles": "tile",
    "rows": "row",
    "windows": "sound clip",
    "arrays": "sample",
}
_TRIAL_OUTCOMES: dict[TrialOutcome, str] = {
    "kept": "kept",
    "no_faster": "no faster",
    "slower": "slower",
    "different": "it gave different answers",
    "refused": "TensorRT could not build or run it",
    "out_of_time": "there was no time for it",
}
# Timings closer than this are called equal.
NOISE = 1.05
# With less of the work in TensorRT, even an engine that took no time would gain under a third.
WORTHWHILE_SHARE = 0.25


@dataclass(frozen=True)
class TimingRow:
    timing: Timing
    speed_up: float | None  # over `Results.original`, which has 1
    error: float | None
    is_original: bool = False
    chosen: bool = False
    passed: bool = True


def bytes_text(size: int | None) -> str:
    if size is None:
        return "–"
    if size < 2**20 // 10:
        return f"{math.ceil(size / 2**10)} KB"
    return f"{size / 2**30:.1f} GB" if size >= 2**30 else f"{size / 2**20:.{0 if size >= 10 * 2**20 else 1}f} MB"


def milliseconds_text(value: float) -> str:
    return f"{value:,.0f} ms" if value >= 100 else f"{value:.3g} ms"


def ratio_text(ratio: float) -> str:
    return f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.1f}" if ratio >= 1 else f"{ratio:.2f}"


def error_text(error: float | None) -> str:
    return "–" if error is None else f"{error:.1e}" if error else "0"


def percent_text(share: float | None) -> str:
    """To two digits, and never as a power of ten."""
    if share is None:
        return "–"
    return "under 0.001%" if 0 < share < 1e-5 else f"{share:,.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def samples_text(results: Results) -> str:
    reference = results.reference
    if reference.sample_kind == "generated":
        return count(reference.samples, "made-up input")
    return share_text(reference.samples, reference.available, _SAMPLE_NOUNS[reference.sample_kind])


def share_text(used: int, available: int | None, noun: str) -> str:
    """Such as "128 of your 200 pictures"."""
    if available is None:
        return f"{used:,} of your {noun}s"
    if available > used:
        return f"{used:,} of your {count(available, noun)}"
    return f"your {noun}" if used == 1 else f"your {count(used, noun)}"


def is_no_faster(results: Results) -> bool:
    """Than the original at its best, on any device."""
    engine = results.engine.timing
    return bool(engine and any(original.median_ms / engine.median_ms < NOISE for original in results.originals))


def speed_text(results: Results) -> str:
    """Such as "3.4 times faster on the NVIDIA H200 than Keras 3 FP32 on the CPU"; empty without both timings."""
    original, engine = results.original, results.engine.timing
    if not (original and engine):
        return ""
    gain = _gain_text(engine, original)
    if original.device == engine.device:
        text = f"{gain} than {original.label} on this GPU ({engine.device})"
    else:
        text = f"{gain} on the {engine.device} than {_who(original)}"
    best = min(results.originals, key=lambda timing: timing.median_ms)
    if is_no_faster(results) and best.median_ms < original.median_ms:
        joint = "but" if original.median_ms / engine.median_ms >= NOISE else "and"
        text += f", {joint} {_gain_text(engine, best)} than {_who(best)} at batch {engine.batch}"
    return text


def _gain_text(engine: Timing, other: Timing) -> str:
    ratio = other.median_ms / engine.median_ms
    if 1 / NOISE < ratio < NOISE:
        return "no faster"
    return f"{ratio_text(ratio)} times faster" if ratio > 1 else f"{ratio_text(1 / ratio)} times slower"


def _who(timing: Timing) -> str:
    return f"{timing.label} on the {timing.device.split(' (')[0]}"


def speed_notes(results: Results, commands: bool = True) -> list[str]:
    """What belongs under the timings. The window names no `commands`."""
    notes = []
    if results.lacks_gpu_peer:
        how = " ('trtstudio add onnxruntime-gpu', then 'trtstudio bench')" * commands
        notes.append(
            "The original ran only on the CPU. To compare GPU against GPU, add ONNX Runtime for the GPU and time the "
            f"engine again{how}."
        )
    if search := results.search:
        untried = sum(trial.outcome == "out_of_time" for trial in search.trials)
        gains = _speed_ups_text(search.speed_ups, search.sizes)
        found = f"The engine is now {gains}, copies counted." if gains else "None was faster."
        notes.append(
            f"The search tried {count(len(search.trials) - untried, 'other way')} to build the engine on the "
            f"{search.device}, in {search.seconds:,.0f} of its {search.allowed_seconds:,.0f} seconds."
            + f" {found}" * (untried < len(search.trials))
            + f" A longer search would try {untried} more." * (untried > 0)
        )
    return notes


def search_lines(results: Results) -> list[str]:
    """A sentence for each thing that the search tried."""
    search, lines = results.search, []
    for trial in search.trials if search else ():
        assert search
        figures = _speed_ups_text(trial.speed_ups, search.sizes)
        lines.append(f"{trial.title}: {_TRIAL_OUTCOMES[trial.outcome]}{f' ({figures})' * bool(figures)}.")
    return lines


def _speed_ups_text(ratios: Sequence[float], sizes: Sequence[str]) -> str:
    """The best and the worst."""
    if not ratios:
        return ""
    (worst, there), *others = sorted(zip(ratios, sizes, strict=True))
    if not others:
        return f"{worst:.2f} times as fast at {there}"
    return f"from {worst:.2f} times as fast at {there} to {others[-1][0]:.2f} at {others[-1][1]}"


def judged_text(comparison: Comparison) -> str:
    """What can be seen in the answers, such as "same top class on 20 of 20"; empty for plain numbers."""
    return "; ".join(dict.fromkeys(output.remark for output in comparison.outputs if output.remark))


def _agreement(results: Results) -> str:
    """Such as "the same class on 20 of 20 pictures"."""
    reference, inputs = results.reference, samples_text(results)
    judged = judged_text(results.engine.comparison) if results.engine.comparison else ""
    if (classes := re.fullmatch(r"same top class on (\S+) of (\S+)", judged)) and classes[
        2
    ] == f"{reference.samples:,}":
        noun = _SAMPLE_NOUNS.get(reference.sample_kind, "made-up input")
        return f"the same class on {classes[1]} of {count(reference.samples, noun)}"
    if boxes := re.fullmatch(r"same box for (\S+) of (\S+) detections", judged):
        return f"the same box for {boxes[1]} of {boxes[2]} objects in {inputs}"
    if pixels := re.fullmatch(r"same mask on (\S+%) of pixels[^;]*", judged):
        return f"the same mask on {pixels[1]} of the pixels in {inputs}"
    return ""


def loss_text(accuracy: CandidateAccuracy) -> str:
    """Such as "loses 0.2 points"."""
    if not accuracy.drop:
        return "loses nothing"
    size = f"{abs(accuracy.drop):.{'2f' if abs(accuracy.drop) >= 0.005 else '1g'}}"
    return f"{'loses' if accuracy.drop > 0 else 'gains'} {size} points"


def _accuracy_kept(results: Results) -> str:
    accuracy, budget = results.engine.accuracy, results.budget
    if not (accuracy and budget):
        return ""
    samples, estimated = count(budget.held_out, "labelled sample"), ", as estimated on the CPU" * (not accuracy.on_gpu)
    doubt = " These are too few samples to be sure." * accuracy.too_few
    return f"In accuracy on {samples} it {loss_text(accuracy)}{estimated}; you allow {budget.max_drop:g} points.{doubt}"


def headline(results: Results) -> str:
    """What comes first: the answers as the user would judge them, and then the speed."""
    inputs, agreement = samples_text(results), _agreement(results)
    same = agreement or f"the same answers on {inputs}"
    is_partial = agreement and not re.search(r" ([\d,]+) of \1 | 100(\.0*)?%", agreement)
    differing = f": it gives {agreement}" if is_partial else f" on {inputs}"
    answers = {
        "verified": f"The engine gives {same}.",
        "checked": f"Tried on the CPU, the converted model gives {same}.",
        "built": "The engine is built, and its answers are not checked yet.",
        "within_budget": f"The engine gives {agreement if is_partial else 'slightly different answers'}.",
        "inconclusive": f"The engine is built, but {inputs} could not show whether the answers are the same.",
        "mismatch": f"The engine is built, but its answers differ from the original's{differing}.",
    }[results.verdict]
    speed = speed_text(results)
    worth = ", so converting was not worth it for speed" * is_no_faster(results)
    return " ".join(filter(None, (answers, _accuracy_kept(results), speed and f"It is {speed}{worth}.")))


def tolerance_text(comparison: Comparison) -> str:
    """The figure behind a verdict, for those who look for it."""
    if comparison.error is None:
        return ""
    if not comparison.error:
        return "Its numbers are exactly the same."
    gap, allowed = percent_text(comparison.error), percent_text(comparison.tolerance)
    return f"Its numbers are off by {'at most ' * gap[0].isdigit()}{gap} of the largest one; {allowed} is allowed."


def verdict_text(results: Results) -> str:
    """What exactly was shown, and against what."""
    comparison, reference = results.engine.comparison, results.reference
    if results.verdict == "built" or comparison is None:
        shown = "TensorRT made the engine. Nothing has run it."
    else:
        what = "the engine" if comparison.on_gpu else "the converted model"
        subject = f"On the {comparison.device.split(' (')[0]}, {what}"
        shown = {
            "passed": f"{subject} matches {reference.name}.",
            "failed": f"{subject} does not match {reference.name}. {tolerance_text(comparison)}".strip(),
            "inconclusive": f"{subject} was compared with {reference.name}, but the comparison proves nothing.",
        }[comparison.outcome]
        shown = f"{shown} {comparison.remark}".strip()
    if (again := results.reproduced) and again.outcome == "passed":
        shown += f" On the {again.device}, the engine computes what the converted model does."
    if results.diverges_at:
        shown += f" The difference begins at the layer '{results.diverges_at}'."
    doubt = results.budget.doubt if results.budget else ""
    return " ".join(filter(None, (shown, doubt, reference.remark)))


def left_to_do(results: Results, commands: bool = True) -> str:
    """The next step, and where to take it; empty when the job is finished. The window names no `commands`."""
    comparison = results.reproduced or results.engine.comparison
    if results.verdict == "mismatch":
        return (
            "Do not rely on this engine. Try FP32 and your own samples, or end the model before the layer that differs."
        )
    if not (comparison and comparison.on_gpu):
        return (
            "The engine has not run, because no GPU here could run it. Take the export folder to a computer with an "
            "NVIDIA GPU and drop it on TRT Studio there"
            + ", or run 'trtstudio verify' and 'trtstudio bench' on it" * commands
            + "."
        )
    if results.verdict == "inconclusive":
        return "Convert again with a few of your own samples, on which the model gives varied answers."
    how = "run 'trtstudio bench' on the export" if commands else "choose 'Verify and time' in the Model menu"
    return "" if results.engine.timing else f"The engine is not timed yet: {how}."


def candidate_text(candidate: Candidate) -> str:
    comparison, accuracy = candidate.comparison, candidate.accuracy
    parts = []
    if comparison:
        outcome = {"passed": "Same answers", "failed": "Different answers", "inconclusive": "Inconclusive"}
        judged = judged_text(comparison)
        parts.append(outcome[comparison.outcome] + (f" ({judged})." if judged else "."))
        parts.append(tolerance_text(comparison) if comparison.outcome == "failed" else "")
    if accuracy:
        parts.append(f"In accuracy it {loss_text(accuracy)}{', which is too much' * (not accuracy.within_budget)}.")
    return " ".join(filter(None, (*parts, candidate.remark)))


def gains_little(inspection: Inspection) -> bool:
    return inspection.diagnosed and bool(inspection.problems) and inspection.tensorrt_share < WORTHWHILE_SHARE


def support_text(inspection: Inspection) -> str:
    """How much of the model TensorRT takes, and whether that is worth converting."""
    blocked = count(len({problem.node for problem in inspection.problems}), "layer")
    if not inspection.diagnosed:
        if inspection.problems:
            return f"{blocked} cannot be read."
        return "The model needs an answer before it can be checked." if inspection.questions else ""
    if all(segment.runs_on == "tensorrt" for segment in inspection.segments) and not inspection.problems:
        return "TensorRT takes the whole model."
    share = inspection.tensorrt_share
    amount = "Over 99%" if share > 0.99 else "Under 1%" if 0 < share < 0.01 else f"{share:.0%}"
    worth = " So expect it to be hardly any faster." * (gains_little(inspection) and share > 0)
    return f"{amount} of the model's work can run in TensorRT, with {blocked} in the way.{worth}"


def timing_rows(results: Results) -> list[TimingRow]:
    """The original in each way that it ran, then each engine that was timed."""
    original = results.original
    rows = [TimingRow(it, original.median_ms / it.median_ms, None, True) for it in results.originals if original]
    for index, candidate in enumerate(results.candidates):
        if timing := candidate.timing:
            comparison = candidate.comparison
            rows.append(
                TimingRow(
                    timing,
                    original.median_ms / timing.median_ms if original else None,
                    comparison.error if comparison else None,
                    chosen=index == results.chosen,
                    passed=not comparison or comparison.outcome != "failed",
                )
            )
    return rows


def timings_csv(results: Results) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    columns = "what device precision batch copies_counted median_ms p95_ms per_second speed_up memory_bytes error"
    writer.writerow(columns.split())
    extra = [TimingRow(timing, None, None) for timing in (*results.segment_times, *results.sweep)]
    for row in (*timing_rows(results), *extra):
        timing = row.timing
        texts = map(_inert, (timing.label, timing.device, PRECISION_TITLES[timing.precision]))
        times = timing.median_ms, timing.p95_ms, timing.per_second
        writer.writerow((*texts, timing.batch, timing.copies, *times, row.speed_up, timing.memory_bytes, row.error))
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
