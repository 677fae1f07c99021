"""What the window says about a model as it stands."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from trtstudio.app import dropped
from trtstudio.app.model import OpenModel
from trtstudio.core import summary
from trtstudio.core.events import STAGE_TITLES
from trtstudio.core.formats import FORMATS
from trtstudio.core.jobs import Failure
from trtstudio.core.limits import MAX_SAMPLES
from trtstudio.core.results import COMPONENTS, LayerTime, Results, Verdict
from trtstudio.runtime.data_kinds import kind_by_name
from trtstudio.runtime.wording import count

Tone: TypeAlias = Literal["accent", "good", "warning", "bad"]
STEPS = ("Model", "Convert", "Run", "Accuracy")
VERDICT_TONES: dict[Verdict, Tone] = {
    "verified": "good",
    "checked": "good",
    "within_budget": "good",
    "built": "accent",
    "inconclusive": "warning",
    "mismatch": "bad",
}
CUT_ADVICE = "To convert a part of it, click a layer and choose Start here or End here."
FAILURE_TITLES = {
    "bug": "Something went wrong",
    "not_started": "The work could not start",
    "crashed": "The work stopped suddenly",
    "out_of_memory": "There was not enough memory",
    "cancelled": "Cancelled",
}


@dataclass(frozen=True)
class Status:
    tone: Tone
    glyph: str
    title: str
    text: str = ""


def without_flags(text: str) -> str:
    """Messages name the command line's flag in brackets, which is of no use in the window."""
    return re.sub(r""" ?\(--[a-z](?:'[^']*'|"'"|[^()'"])*\)""", "", text)


def status(model: OpenModel) -> Status:
    inspection = model.inspection
    support = summary.support_text(inspection) if inspection else ""
    computer = model.pending.computer if model.pending else ""
    match model.phase:
        case "ready" if model.run.record and not inspection:
            return Status("accent", "info", "Results of a run")
        case "queued" | "checking" if model.pending and model.pending.waiting:
            return Status("accent", "clock", "Waiting its turn", "It starts when the work before it has finished.")
        case "checking" if model.last_phase == "opening":
            return Status("accent", "clock", "Opening the results")
        case "checking":
            return Status("accent", "clock", "Checking the model", "Finding out which of its layers TensorRT can run.")
        case "converting":
            return Status(
                "accent",
                "bolt",
                f"Converting on {computer}" if computer else "Converting",
                "Building the engine, then comparing it with your model.",
            )
        case "measuring":
            return Status(
                "accent", "bolt", f"Testing on {computer or 'this computer'}", "Comparing the engine, then timing it."
            )
        case "adding" if model.export:
            title = f"Adding {COMPONENTS['onnxruntime-gpu']}"
            return Status("accent", "clock", title, "The engine is then timed again, GPU against GPU.")
        case "adding":
            title = f"Adding {component_text(model)}"
            return Status("accent", "clock", title, f"{model.name} opens by itself once that is done.")
        case "failed":
            return _failed(model)
        case "asking" if model.request and model.request.kind == "trust_code":
            return Status("warning", "warning", "It can run code of its own", model.request.text)
        case "asking" if model.request and model.request.kind == "component":
            return Status("accent", "info", f"It needs {component_text(model)}", model.request.text)
        case "asking" if model.request:
            return Status("accent", "question", "It needs its Python file", model.request.text)
        case "asking" if model.questions[0].kind == "classes":
            return Status("warning", "question", "The .cfg and .weights files do not match")
        case "asking" if model.asks_about_data:
            return Status("accent", "question", "One question", "Your data cannot be read without the answer.")
        case "asking":
            title = "One question" if len(model.questions) == 1 else count(len(model.questions), "question")
            if model.without_engine:
                return Status("warning", "question", title, f"As it stands, it is not worth converting. {support}")
            return Status("accent", "question", title, "The files do not say everything that an engine needs.")
        case "blocked" if model.without_engine:
            return Status("bad", "bad", "Not worth converting", f"{support} {CUT_ADVICE}")
        case "blocked":
            return Status("bad", "bad", "Something is in the way", f"{support} The ways round it are below.")
        case "done" if model.export:
            return verdict_status(model.export.manifest.results)
    if not model.problems:
        return Status("good", "good", "Ready to convert", support)
    title = "Hardly worth converting" if inspection and summary.gains_little(inspection) else "Ready, in parts"
    return Status("warning", "warning", title, f"{support} The rest will run on the CPU.")


def component_text(model: OpenModel) -> str:
    """The one that it lacks, and where."""
    title = COMPONENTS.get(model.lacks_component, model.lacks_component)
    return f"{title} on {model.asked_by}" if model.asked_by else title


def verdict_status(results: Results) -> Status:
    tone = VERDICT_TONES[results.verdict]
    tone = "warning" if tone == "good" and summary.is_no_faster(results) else tone
    glyph = "info" if tone == "accent" else tone
    return Status(tone, glyph, summary.VERDICT_TITLES[results.verdict], summary.headline(results))


def _failed(model: OpenModel) -> Status:
    failure = model.failure
    assert failure
    if failure.kind == "cancelled":
        return Status("accent", "info", FAILURE_TITLES["cancelled"], failure.message)
    if model.needs_other_computer:
        return Status("accent", "server", "It needs a computer with TensorRT", failure.message)
    if failure.kind != "refused":
        return Status("bad", "bad", FAILURE_TITLES[failure.kind], failure.message)
    if model.last_phase == "adding":
        return Status("bad", "bad", "It could not be added", failure.message)
    if model.last_phase == "converting":
        return Status("bad", "bad", "It could not be converted", failure.message)
    if model.last_phase == "measuring":
        return Status("warning", "warning", "It could not be tested here", failure.message)
    title = "That did not work" if model.inspection else "This cannot be opened"
    return Status("bad", "bad", title, failure.message)


def retry_title(failure: Failure) -> str:
    match failure.retry_changes:
        case "batch" if failure.retry:
            return f"Try again with a batch of {failure.retry.batch}"
        case "precision" if failure.retry:
            return f"Try again with {failure.retry.precision.upper()} only"
    return "Try again without timing" if failure.retry_changes == "timing" else "Try again"


def failed_stage(model: OpenModel) -> str:
    failure = model.failure
    if (
        not (failure and failure.stage)
        or failure.kind == "cancelled"
        or model.needs_other_computer
        or (failure.kind, failure.stage) == ("refused", "read")
    ):
        return ""
    return STAGE_TITLES[failure.stage]


def step(model: OpenModel) -> int:
    """How many of STEPS are behind it."""
    if model.measured:
        return len(STEPS)
    if model.export or model.run.record:
        return 3 if model.run.phase == "finished" else 2
    if model.request:
        return 0
    if model.phase in ("queued", "converting", "ready") or model.last_phase == "converting" or model.asks_about_data:
        return 1
    return 0


def skipped_step(model: OpenModel) -> str:
    """Accuracy can be measured with no run before it."""
    return "" if model.run.phase == "finished" else "Run"


def samples_text(model: OpenModel) -> str:
    """What the next conversion will be compared on."""
    samples = model.options.samples
    counts = model.sample_counts.get(samples)
    if counts is None:
        kinds = Counter(kind_by_name(path.name) or "" for path in samples)
        if "" in kinds:
            return ", ".join(path.name for path in samples[:2]) + (" and more" if samples[2:] else "")
        counts = kinds
    if set(counts) == {"images"}:
        return summary.share_text(min(counts["images"], MAX_SAMPLES), counts["images"], "picture").capitalize()
    return f"Up to {MAX_SAMPLES} samples from all over your {dropped.data_text(counts)}"


def waiting_text(model: OpenModel) -> str:
    """Of what was dropped for it, and has no place yet."""
    if not model.arrivals or model.arrivals[0].question in model.questions:
        return ""
    arrival = model.arrivals[0]
    paths = (arrival.names.path,) if arrival.names else arrival.paths
    what = "the anchors" if arrival.anchors else paths[0].name if len(paths) == 1 else count(len(paths), "file")
    if arrival.survey:
        return f"Looking at {what}…"
    return f"Kept for when the model is {'converted' if model.locked and model.files else 'ready'}: {what}"


def description(model: OpenModel) -> str:
    if model.inspection is None:
        return ", ".join(str(path) if path.is_dir() else path.name for path in model.files)
    graph = model.inspection.graph
    nodes = sum(node.role != "constant" for node in graph.nodes)
    parameters = sum(node.parameters for node in graph.nodes)
    weights = f"{parameters / 1e6:.1f} million weights" if parameters >= 1e6 else count(parameters, "weight")
    parts = (FORMATS[graph.format].title, count(nodes, "layer"), weights if parameters else "")
    return "  ·  ".join(filter(None, parts))


def slowest_first(layers: Iterable[LayerTime]) -> list[LayerTime]:
    """TensorRT may run one of the user's layers in several steps, whose times are added up."""
    merged: dict[object, LayerTime] = {}
    for layer in layers:
        earlier = merged.get(key := frozenset(layer.nodes) or layer.name)
        merged[key] = replace(earlier, milliseconds=earlier.milliseconds + layer.milliseconds) if earlier else layer
    return sorted(merged.values(), key=lambda layer: -layer.milliseconds)
