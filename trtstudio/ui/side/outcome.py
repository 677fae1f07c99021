"""What the panel says once the work has ended, well or badly."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from PySide6.QtWidgets import QProgressBar, QWidget

from trtstudio.app import guidance
from trtstudio.app.model import OpenModel
from trtstudio.core import summary
from trtstudio.core.jobs import Failure
from trtstudio.core.results import LayerTime, Results
from trtstudio.ui import dialogs
from trtstudio.ui.commands import Commands
from trtstudio.ui.icons import Glyph
from trtstudio.ui.side.elsewhere import offer_elsewhere
from trtstudio.ui.side.findings import node_link
from trtstudio.ui.side.scaling import doubt_card
from trtstudio.ui.widgets import Fold, Line, Text, beside, button, column, frame, grows, holder, named, row

SLOWEST_LAYERS = 3
NAMED_FILES = 50  # the log has all


def results(commands: Commands, model: OpenModel, found: Results) -> Iterator[QWidget]:
    if model.stale:
        text = "These results are from before you changed the options or samples."
        yield frame("accent", beside(Glyph("info", "accent"), Text(text), margin=11))
    if found.scaling_doubt:
        yield doubt_card(commands.session, model, found.scaling_doubt)
    yield holder(row(*(_figure(value, caption) for value, caption in _figures(found)), gap=6))
    evidence = [
        Text(text, "muted") for text in (summary.verdict_text(found), *found.remarks[bool(found.scaling_doubt) :])
    ]
    proved = found.verdict in ("verified", "checked", "within_budget")
    if (comparison := found.engine.comparison) and comparison.outcome == "passed" and comparison.error is not None:
        evidence.insert(1, Text(summary.tolerance_text(comparison), "muted"))
    if not proved:
        yield from evidence
    if model.export and model.export.left_out:
        yield _left_out(model.export.left_out)
    if found.diverges_at:
        yield node_link(commands, found.diverges_at)
    if model.inspection and len(model.inspection.segments) > 1:
        yield Text(f"It runs in parts. {summary.support_text(model.inspection)}", "muted")
    if model.exported_to:
        yield _exported()
    if left := summary.left_to_do(found, commands=False):
        yield frame(
            "accent",
            column(
                Text("Left to do", "strong"), Text(left), *_ways_to_verify(commands, model, found), gap=4, margin=11
            ),
        )
    links: list[QWidget] = [
        button(
            "See accuracy against speed" if found.budget else "See every figure", commands.results_wanted.emit, "link"
        ),
        button("See both answers side by side", commands.trial_wanted.emit, "link"),
        button("Measure accuracy on my labels", commands.accuracy_wanted.emit, "link"),
        button("Open the report", lambda: commands.open_report(model), "link"),
    ]
    if found.lacks_gpu_peer:
        links.append(offer_gpu_peer(commands, model))
    if model.files and not set(model.run.inputs).issubset(model.options.samples):
        hint = "It becomes the samples on which the engine is compared, once you convert again."
        links.append(
            button("Use my data as the samples", lambda: commands.add_samples(model, model.run.inputs), "link", hint)
        )
    for title, colouring, shown in (
        ("Show the layers kept in FP32", "precision", found.engine.fp32_nodes),
        ("Show the layers that run in BF16", "precision", () if found.engine.fp32_nodes else found.engine.bf16_nodes),
        ("Show where the difference grows", "error", found.node_errors),
    ):
        if shown:
            links.append(button(title, partial(commands.colouring_wanted.emit, colouring), "link"))
    yield holder(column(*links, gap=2))
    if found.layer_times:
        yield _slowest(commands, found.layer_times)
    if proved:
        yield Fold("How it was compared", holder(column(*evidence)))


def offer_gpu_peer(commands: Commands, model: OpenModel) -> QWidget:
    hint = "Downloads ONNX Runtime for the GPU from its makers, once. It takes about 2.4 GB."
    return button(
        "Time the original on the GPU too", lambda: commands.session.conversions.time_against_gpu(model), "link", hint
    )


def _ways_to_verify(commands: Commands, model: OpenModel, found: Results) -> Iterator[QWidget]:
    session, comparison = commands.session, found.reproduced or found.engine.comparison
    if found.verdict != "mismatch" and not (comparison and comparison.on_gpu):
        if (name := session.computers.chosen) and session.computers.known[name].gpus != ():
            yield button(f"Verify and time it on {name}", lambda: session.conversions.measure(model), "link")
        else:
            yield offer_elsewhere(commands)


def _slowest(commands: Commands, layers: Sequence[LayerTime]) -> QWidget:
    total = sum(layer.milliseconds for layer in layers) or 1.0
    slowest = [layer for layer in guidance.slowest_first(layers) if layer.nodes][:SLOWEST_LAYERS]
    lines = []
    for layer in slowest:
        bar = named(QProgressBar(maximum=1000, textVisible=False), f"Share of {layer.nodes[0]}")
        bar.setValue(round(1000 * layer.milliseconds / (slowest[0].milliseconds or 1.0)))
        name = Line(" + ".join(layer.nodes))
        lines.append(column(row(grows(name), Line(f"{layer.milliseconds / total:.0%}", "muted")), bar, gap=3))
    heat = button("Show the times on the graph", lambda: commands.colouring_wanted.emit("time"), "link")
    return holder(column(Text("SLOWEST LAYERS", "section"), *lines, heat, gap=6))


def _left_out(causes: Sequence[str]) -> QWidget:
    first, *others = causes
    lines: list[QWidget] = [Text("Left out of the samples", "strong"), Text(first)]
    if others:
        lines.append(Fold(f"{len(others):,} more", Text("\n\n".join(others[:NAMED_FILES]), "small")))
    return frame("warning", beside(Glyph("warning", "warning"), *lines, margin=11))


def _exported() -> QWidget:
    lines = (
        Text("Exported", "strong"),
        Text("The folder holds the engine, a report to share, and run.py, which shows how a program uses it."),
    )
    return frame("good", beside(Glyph("good", "good"), *lines, margin=11))


def _figures(found: Results) -> list[tuple[str, str]]:
    engine, original = found.engine, found.original
    is_mixed = engine.precision.startswith("mixed")
    precision = ("Mixed" if is_mixed else summary.PRECISION_TITLES[engine.precision], "precision")
    if engine.timing is None:
        return [precision, (summary.bytes_text(engine.engine_bytes), "on disk")]
    time = (summary.milliseconds_text(engine.timing.median_ms), "a batch")
    if original is None:
        return [time, (f"{engine.timing.per_second:,.0f}", "a second"), precision]
    ratio = f"{summary.ratio_text(original.median_ms / engine.timing.median_ms)}×"
    return [(ratio, "as fast" if original.on_gpu else "the CPU's speed"), time, precision]


def _figure(value: str, caption: str) -> QWidget:
    return frame("plain", column(Line(value, "figure"), Line(caption, "small"), gap=0, margin=(10, 8, 6, 8)))


def failure(commands: Commands, model: OpenModel, failed: Failure) -> Iterator[QWidget]:
    stage = guidance.failed_stage(model)
    if stage and stage not in failed.message and failed.stage != "add":
        yield Text(f"It stopped at this step: {stage}.", "muted")
    links = []
    if failed.machine:
        links.append(button("Ask the doctor about this computer", commands.doctor_wanted.emit, "link"))
    if failed.machine and not model.needs_other_computer:
        links.append(offer_elsewhere(commands))
    if stage:
        links.append(button("Show the full log", commands.log_wanted.emit, "link"))
    if stage and (log := failed.log):
        links.append(button("Open the log file", lambda: dialogs.reveal(log), "link", str(log)))
    if links:
        yield holder(column(*links, gap=2))
