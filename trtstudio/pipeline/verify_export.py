"""Verifies and times an export on this computer's GPU. The export changes in one step, at the end."""

from __future__ import annotations

import contextlib
import filecmp
import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trtstudio.core import jobs, summary
from trtstudio.core.errors import EngineDoesNotCompile, UserError
from trtstudio.core.events import StageStarted, emit, tell
from trtstudio.core.options import Machine
from trtstudio.core.results import Candidate, Comparison, Export, Manifest, Results
from trtstudio.export.folder import EARLIER, model_files, read_export, write_results
from trtstudio.measure.samples import Samples
from trtstudio.measure.timing import time_model
from trtstudio.pipeline import engines
from trtstudio.pipeline.source import source_of
from trtstudio.pipeline.timing import with_engine_timings, with_original_timings
from trtstudio.pipeline.verification_set import VerificationSet, answered_by_source, stored_set, user_set
from trtstudio.runtime import flavours
from trtstudio.runtime.manifest import needs_verifying
from trtstudio.runtime.model import Model
from trtstudio.runtime.reference import write_reference
from trtstudio.runtime.spec import ExportSpec


@dataclass(frozen=True)
class ComparedExport:
    """What an export will be once it is saved, and the open model that was compared."""

    export: Export
    model: Model
    reference: VerificationSet | None = None  # takes the place of the stored one

    @property
    def results(self) -> Results:
        return self.export.manifest.results

    @property
    def failed(self) -> bool:
        return self.results.verdict == "mismatch"


def verify(job: jobs.Verify) -> Export:
    with contextlib.ExitStack() as stack:
        return _save(_verify(stack, *_open(job), job.machine))


def bench(job: jobs.Bench) -> Export:
    """It verifies too, which takes a moment, so that no speed-up is ever shown for wrong answers."""
    export, model, test_set = _open(job)
    sample = test_set.inputs[0]
    with contextlib.ExitStack() as stack:
        compared = _verify(stack, export, model, test_set, job.machine)
        results = _untimed(compared.results)
        if not compared.failed or export.manifest.options.accept_mismatch:
            precision = results.engine.precision
            emit(StageStarted("time", summary.PRECISION_TITLES[precision]))
            results = results.with_engine(replace(results.engine, timing=time_model(compared.model, sample, precision)))
            results, export_spec = with_engine_timings(results, compared.model, sample), compared.model.export_spec
            results = with_original_timings(results, export_spec, source_of(export), sample, job.machine.gpu)
        return _save(replace(compared, export=_changed(compared.export, results=results)))


@contextlib.contextmanager
def loaded_or_rebuilt(
    folder: Path, export_spec: ExportSpec, machine: Machine, inputs: Sequence[Path] = ()
) -> Iterator[Model]:
    """The export on the GPU, with an engine that has passed there. `inputs` prove it if it holds none of its own."""
    with contextlib.ExitStack() as stack:
        model = engines.load(folder, export_spec, machine)
        if model:
            stack.callback(model.close)
        if model and model.gpu and not needs_verifying(folder, model.gpu.name):
            yield model
            return
        export = read_export(folder)
        test_set = user_set(export, inputs) if inputs and not export.manifest.stored else stored_set(export)
        compared = _verify(stack, export, model, test_set, machine, export_spec)
        if compared.failed and not export.manifest.mismatch_accepted:
            raise UserError(
                f"{summary.verdict_text(compared.results)} Nothing was run. Convert the model again on this computer."
            )
        # An engine that was only rebuilt stays out of the export, which other computers may be using.
        replaced = compared.results.chosen != export.manifest.results.chosen
        if replaced or (compared.results.is_proved and compared.model is model):
            try:
                _save(compared)
            except (OSError, UserError):
                tell("The export cannot be written to, so its engine will be verified again at the next run.")
        emit(StageStarted("run"))
        yield compared.model


def _open(job: jobs.Verify | jobs.Bench) -> tuple[Export, Model | None, VerificationSet]:
    export = read_export(job.folder)
    model_files(export)
    test_set = user_set(export, job.samples, job.data) if job.samples else stored_set(export)
    return export, engines.load(export.folder, export.manifest.export_spec, job.machine), test_set


def _verify(
    stack: contextlib.ExitStack,
    export: Export,
    model: Model | None,
    test_set: VerificationSet,
    machine: Machine,
    export_spec: ExportSpec | None = None,
) -> ComparedExport:
    """Compare the export's engine, rebuilt if `model` is None. Where it fails, FP32 takes its place if that passes."""
    manifest, export_spec = export.manifest, export_spec or export.manifest.export_spec
    engine = manifest.results.engine
    try:
        model = stack.enter_context(model or engines.rebuilt(export, export_spec, machine))
    except EngineDoesNotCompile:
        if engine.is_plain_fp32 or not (compared := _in_fp32(stack, export, export_spec, test_set, machine)):
            raise
        return compared
    emit(StageStarted("verify"))
    comparison = test_set.compare(model, engine.precision)
    if _keeps_verdict(manifest, test_set, comparison, is_same_engine=model.folder == export.folder):
        return ComparedExport(export, model)
    compared = ComparedExport(_with_comparison(export, model, test_set, comparison), model)
    if not compared.failed or manifest.mismatch_accepted:
        return compared
    tell(f"The {summary.PRECISION_TITLES[engine.precision]} engine's answers differ on this GPU.", logging.WARNING)
    model.close()
    failed = _changed(export, results=compared.results)
    return _in_fp32(stack, failed, export_spec, test_set, machine) or compared


def _keeps_verdict(manifest: Manifest, test_set: VerificationSet, comparison: Comparison, is_same_engine: bool) -> bool:
    """Whether the recorded verdict says more than this comparison does."""
    results = manifest.results
    recorded = results.engine.comparison
    if results.engine.precision == "fp32" and recorded and recorded.outcome == "failed" and not recorded.on_gpu:
        return True  # a GPU's wider tolerance does not clear a graph that is known to be wrong
    if results.reference.sample_kind == "generated" or test_set.stored.reference.sample_kind != "generated":
        return False
    if results.verdict == "mismatch":
        return True  # made-up inputs do not clear what real ones showed
    verified_here = results.verdict == "verified" and recorded is not None and recorded.device == comparison.device
    return verified_here and is_same_engine and comparison.outcome != "failed"


def _in_fp32(
    stack: contextlib.ExitStack, export: Export, export_spec: ExportSpec, test_set: VerificationSet, machine: Machine
) -> ComparedExport | None:
    """Plain FP32 or, where the GPU's rounding harms that too, the same at full precision."""
    if not engines.has_fp32_graphs(export):
        return None
    results, stored = export.manifest.results, export.manifest.stored
    reference = _originals(export) if stored and stored.of_built_graph else None
    if reference and test_set.stored.of_built_graph:
        test_set = reference
    title = summary.PRECISION_TITLES[results.engine.precision]
    for full_precision in (True,) if results.engine.is_plain_fp32 else (False, True):
        with contextlib.ExitStack() as attempt, contextlib.suppress(EngineDoesNotCompile):
            model = attempt.enter_context(engines.rebuilt(export, export_spec, machine, True, full_precision))
            emit(StageStarted("verify", "FP32"))
            comparison = test_set.compare(model, "fp32")
            if comparison.outcome != "passed":
                continue
            how = "FP32 at full precision" if full_precision else "FP32"
            remark = f"{how} took the place of {title}, which failed on the {comparison.device}."
            tell(remark, logging.WARNING)
            candidates = (*results.candidates, Candidate("fp32", remark=remark))
            results = replace(
                results, candidates=candidates, chosen=len(candidates) - 1, remarks=(remark,), search=None
            )
            export = _changed(export, results=results, stored=reference.stored if reference else stored)
            stack.enter_context(attempt.pop_all())
            return ComparedExport(_with_comparison(export, model, test_set, comparison), model, reference)
    return None


def _originals(export: Export) -> VerificationSet:
    """The stored inputs with the original's answers, since those of the graph that failed say nothing of FP32."""
    test_set = stored_set(export)
    return answered_by_source(export, Samples(tuple(test_set.inputs), test_set.stored.reference.samples, "generated"))


def _with_comparison(export: Export, model: Model, test_set: VerificationSet, comparison: Comparison) -> Export:
    if model.folder != export.folder and comparison.outcome != "failed":
        export = _with_engines_of(export, model)
    results = export.manifest.results
    engine = results.engine
    remark = "" if results.verdict == "built" and engine.comparison is None else engine.remark
    if test_set.stored.by_error_alone and comparison.outcome != "failed":  # it says nothing new of the original
        results = replace(results, verdict="within_budget", reproduced=comparison)
    else:
        results = replace(
            results.with_engine(replace(engine, comparison=comparison, remark=remark)),
            verdict=comparison.verdict,
            reference=test_set.stored.reference,
            reproduced=None,
        )
    others = tuple(name for name in export.manifest.verified_on if name != comparison.device)
    verified_on = (*others, comparison.device) if comparison.verdict == "verified" else others
    return _changed(export, results=results, verified_on=verified_on)


def _with_engines_of(export: Export, model: Model) -> Export:
    """As it will be with the engines of `model`."""
    manifest, built = export.manifest, model.export_spec
    tensorrt, version = flavours.load(built.flavour).title.split()
    versions = {name: old for name, old in manifest.versions.items() if name not in flavours.TITLES.values()}
    size = sum((model.folder / segment.engine).stat().st_size for segment in built.segments if segment.engine)
    results = _untimed(manifest.results)
    pairs = zip(manifest.export_spec.segments, built.segments, strict=True)
    segments = tuple(replace(old, choices=new.choices) for old, new in pairs)
    return _changed(
        export,
        export_spec=replace(manifest.export_spec, flavour=built.flavour, built_for=built.built_for, segments=segments),
        versions=versions | {tensorrt: version},
        verified_on=(),
        stored=manifest.stored and replace(manifest.stored, passed_on=""),
        results=results.with_engine(replace(results.engine, engine_bytes=size)),
    )


def _changed(export: Export, **fields: Any) -> Export:
    return replace(export, manifest=replace(export.manifest, **fields))


def _untimed(results: Results) -> Results:
    """Timings from another machine or engine must never stand beside new ones."""
    candidates = tuple(replace(candidate, timing=None) for candidate in results.candidates)
    results = replace(results, original=None, other_originals=(), lacks_gpu_peer=False)
    return replace(results, candidates=candidates, segment_times=(), layer_times=(), sweep=())


def _save(compared: ComparedExport) -> Export:
    """Engines that were built here go in unless they failed, and those that the export came with are kept."""
    export, built = compared.export, compared.model.folder
    if built == export.folder or compared.failed:
        return write_results(export)

    def fill(staged: Path) -> None:
        (staged / EARLIER).mkdir()
        for segment in export.manifest.export_spec.segments:
            for name in (segment.engine, segment.graph) if segment.engine else ():
                earlier = export.folder / name
                if name == segment.graph and filecmp.cmp(built / name, earlier, shallow=False):
                    continue
                shutil.copyfile(built / name, staged / name)
                if not (export.folder / EARLIER / name).exists():
                    shutil.copyfile(earlier, staged / EARLIER / name)
        if compared.reference:
            write_reference(staged, compared.reference.inputs, compared.reference.expected)

    export = write_results(export, fill)
    tell(f"The export now holds the new engine. The one that it came with is in {EARLIER}/.")
    return export
