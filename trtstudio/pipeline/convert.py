"""The whole job, from files to an export folder."""

from __future__ import annotations

import contextlib
import datetime
import functools
import importlib.metadata
import logging
import platform
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import trtstudio
from trtstudio.build.engine import BuildError
from trtstudio.build.targets import BuildSettings, find_gpu, settings_for
from trtstudio.core import summary
from trtstudio.core.errors import UserError
from trtstudio.core.events import StageStarted, emit, tell
from trtstudio.core.findings import Inspection
from trtstudio.core.formats import FORMATS
from trtstudio.core.hub_folders import folder_name
from trtstudio.core.jobs import Convert
from trtstudio.core.options import Options
from trtstudio.core.results import Candidate, Export, Manifest, Results, SourceFile, StoredReference, Verdict
from trtstudio.export.folder import BASELINE, FP32, write_export
from trtstudio.export.ownership import replaceable
from trtstudio.export.privacy import strip_notes
from trtstudio.measure.samples import Samples, samples_of
from trtstudio.pipeline.fingerprints import WatchedFiles, stamps_around
from trtstudio.pipeline.plan import BuildPlan, make_plan
from trtstudio.pipeline.read import scan
from trtstudio.pipeline.reference import CpuCheck, check_on_cpu, gather_samples
from trtstudio.pipeline.scaling import settle_scaling
from trtstudio.pipeline.scaling_doubt import scaling_doubt
from trtstudio.pipeline.timing import with_engine_timings, with_original_timings
from trtstudio.pipeline.verification_set import VerificationSet, reproduced_set, synthetic_set
from trtstudio.readers.base import SourceModel, require_convertible
from trtstudio.runtime import flavours
from trtstudio.runtime.batches import batch_range
from trtstudio.runtime.manifest import FORMAT_VERSION
from trtstudio.runtime.reference import write_reference
from trtstudio.tune import bf16, int8
from trtstudio.tune.budget import BudgetJudge
from trtstudio.tune.calibration import other_samples
from trtstudio.tune.faster import NEEDS_GPU, find_faster
from trtstudio.tune.search import search
from trtstudio.tune.tuner import BuiltCandidate, Tuner, build_segments, open_model

log = logging.getLogger(__name__)
_LIBRARIES = ("onnx", "onnxruntime", "numpy")
_ONE_AT_A_TIME = "The engine takes one sample at a time, since the one with a batch fell short. %s"


class _Proof(NamedTuple):
    plan: BuildPlan
    checked: CpuCheck
    results: Results
    kept: BuiltCandidate
    tuner: Tuner
    setbacks: int  # what went wrong that a batch may be to blame for


def convert(job: Convert) -> Export:
    options = job.options
    before = stamps_around(job.files)
    model, scanned = scan(job.files, options)
    inputs = [*scanned.files, *options.paths]
    replaceable(job.destination, job.overwrite, inputs)
    require_convertible(scanned)
    watched = WatchedFiles(scanned.files, before)
    settings = settings_for(options)
    if options.precision == "bf16" and (obstacle := bf16.obstacle(settings, options.machine)):
        raise UserError(f"{obstacle} Choose another precision.")
    options, found = settle_scaling(model, scanned, options)
    with tempfile.TemporaryDirectory() as work:
        plan, fp32 = _plan_and_build(model, scanned, options, settings, Path(work), watched)
        samples, judge = _samples_and_judge(plan, options, settings)
        if options.precision == "int8" and (obstacle := int8.obstacle(samples, settings)):
            raise UserError(obstacle)
        doubt = scaling_doubt(plan, samples, options)
        reads_again = plan.source.original is not None
        prove = functools.partial(_prove, samples=samples, judge=judge, options=options, settings=settings)
        proof = _with_best_batch(prove, plan, fp32, settings)
        plan, checked, results, kept, *_ = _searched(proof, options.search_minutes) if options.search_minutes else proof
        if results.engine.timing:
            sample = samples.batches[0]
            results = with_original_timings(results, plan.export_spec, plan.source, sample, options.machine.gpu)
        remarks = (*([doubt.text] if doubt else []), *found, *results.remarks)
        results = replace(results, remarks=remarks, scaling_doubt=doubt)
        test_set = _verification_set(plan, checked, results, kept, options)
        if reads_again:
            watched.require_unchanged()
        if results.verdict == "mismatch":
            if not (options.accept_mismatch or job.draft):
                advice = " Choose the precision auto, or a larger --max-drop." * _is_over_budget(results.engine)
                why = summary.verdict_text(results) + advice
                raise UserError(f"{why} Nothing was exported; --accept-mismatch exports it anyway.")
            options = replace(options, accept_mismatch=True)  # a draft runs too, so that it can be looked at
        emit(StageStarted("export"))
        manifest = replace(
            _manifest(plan, options, results, watched.hashes), stored=test_set.stored if test_set else None
        )
        files = tuple(file.absolute() for file in plan.inspection.files)
        export = Export(job.destination.resolve(), manifest, replace(plan.inspection, files=files))
        export = write_export(export, functools.partial(_fill, plan, kept, test_set), job.overwrite, inputs)
        return replace(export, left_out=samples.left_out)


def _samples_and_judge(
    plan: BuildPlan, options: Options, settings: BuildSettings
) -> tuple[Samples, BudgetJudge | None]:
    if not options.labelled_data:
        return gather_samples(plan, options), None
    calibrates = options.precision in ("auto", "int8") and int8.takes_int8(settings)
    if options.precision == "int8" and not calibrates:
        raise UserError(int8.obstacle(None, settings))
    judge = BudgetJudge(options, plan.folder, plan.export_spec, calibrates)
    if others := other_samples(options):
        return gather_samples(plan, replace(options, samples=others)), judge
    samples = samples_of(functools.partial(judge.held_out.stream, plan.export_spec, plan.folder), plan.export_spec)
    return replace(samples, available=None), judge


def _verification_set(
    plan: BuildPlan, checked: CpuCheck, results: Results, kept: BuiltCandidate, options: Options
) -> VerificationSet | None:
    samples = checked.samples
    wanted = checked.reference_outputs
    stored = StoredReference(results.reference, unprovable=wanted.unprovable, noise=dict(wanted.noise))
    if results.verdict == "within_budget" or (kept.excused and kept.candidate.precision == "int8"):
        assert kept.folder
        own = samples if options.keep_samples else None
        return reproduced_set(kept.folder, plan.export_spec, own, plan.hints)
    if samples.kind == "generated" or options.keep_samples:
        runs = kept.runs or range(len(samples.batches))
        inputs, outputs = ([side[run] for run in runs] for side in (samples.batches, wanted.expected))
        return VerificationSet(inputs, outputs, stored)
    assert kept.folder
    machine = options.machine if kept.candidate.comparison and kept.candidate.comparison.on_gpu else None
    return synthetic_set(kept.folder, plan.export_spec, plan.source, plan.hints, stored, kept.candidate, machine)


def _fill(plan: BuildPlan, kept: BuiltCandidate, test_set: VerificationSet | None, folder: Path) -> None:
    assert kept.folder
    moves = {folder / file.name: file for file in kept.folder.iterdir()} | {folder / BASELINE: plan.source.baseline}
    if not kept.candidate.is_plain_fp32:
        moves |= {
            folder / FP32 / part.graph: plan.folder / part.graph for part in plan.export_spec.segments if part.engine
        }
    for target, file in moves.items():
        target.parent.mkdir(exist_ok=True)
        if file.suffix == ".onnx":
            strip_notes(file)
        shutil.move(file, target, shutil.copyfile)
    if test_set:
        write_reference(folder, test_set.inputs, test_set.expected)


def _plan_and_build(
    model: SourceModel,
    scanned: Inspection,
    options: Options,
    settings: BuildSettings,
    work: Path,
    watched: WatchedFiles,
) -> tuple[BuildPlan, BuiltCandidate]:
    """The real build doubles as the trial, so only a model that it refuses pays for a closer diagnosis."""
    for trial_build in (False, True):
        plan = make_plan(model, scanned, options, settings, work / str(trial_build), trial_build)
        watched.require_unchanged()
        if plan.single:
            try:
                return plan, _build_fp32(plan, settings)
            except BuildError as refusal:
                log.info(_ONE_AT_A_TIME, refusal)
                plan = plan.single
        try:
            return plan, _build_fp32(plan, settings)
        except BuildError as refusal:
            words = str(refusal)
            log.info("%s", words)
            tell("TensorRT read the graph but could not build it.", logging.WARNING)
    raise UserError(
        "TensorRT cannot build this model, and no single node is to blame. Try a smaller input size, or cut the graph. "
        f"It says: {' '.join(words.split())[:400]}"
    )


def _build_fp32(plan: BuildPlan, settings: BuildSettings) -> BuiltCandidate:
    emit(StageStarted("build", "FP32"))
    return BuiltCandidate(Candidate("fp32", build_segments(plan.folder, plan.export_spec, settings)), plan.folder)


def _with_best_batch(
    prove: Callable[[BuildPlan, BuiltCandidate], _Proof], plan: BuildPlan, fp32: BuiltCandidate, settings: BuildSettings
) -> _Proof:
    """A batch of our own choosing stays unless the engine for one sample fares better."""
    if plan.single is None:
        return prove(plan, fp32)
    ranged, why = None, "It lost a precision, or gave other answers."
    try:
        ranged = prove(plan, fp32)
    except UserError as error:
        why = str(error)
    if ranged is None or ranged.setbacks:
        try:
            single = prove(plan.single, _build_fp32(plan.single, settings))
        except BuildError as refusal:
            if ranged is None:
                raise UserError(why) from refusal
        else:
            if ranged is None or single.setbacks < ranged.setbacks:
                log.info(_ONE_AT_A_TIME, why)
                return single
    tell(f"The engine takes up to {batch_range(plan.export_spec).max} samples at once.")
    return ranged


def _prove(
    plan: BuildPlan,
    fp32: BuiltCandidate,
    samples: Samples,
    judge: BudgetJudge | None,
    options: Options,
    settings: BuildSettings,
) -> _Proof:
    export_spec, checked, machine = plan.export_spec, check_on_cpu(plan, samples), options.machine
    has_gpu = find_gpu(machine) is not None
    expected, budget = checked.reference_outputs, judge.budget if judge else None
    tuner = Tuner(
        plan.folder, export_spec, settings, machine, samples.batches, expected, has_gpu, options.timing, judge
    )
    tuner.cpu_tolerance = checked.on_cpu.tolerance
    if checked.on_cpu.outcome == "failed":  # no precision can mend a graph that is wrong in FP32
        kept = replace(fp32, candidate=replace(fp32.candidate, comparison=checked.on_cpu))
        attempts = [kept]
    else:
        attempts, kept = search(tuner, options, samples, fp32, checked.on_cpu)
    for attempt in attempts:
        tell(f"{attempt.candidate.title}: {summary.candidate_text(attempt.candidate)}")
    reference = checked.reference
    if kept.runs:
        reference = replace(reference, samples=max(1, reference.samples * len(kept.runs) // len(samples.batches)))
    results = Results(
        _verdict(kept, is_its_own_reference=not (reference.independent or plan.rewritten or kept.candidate.rewrites)),
        reference,
        tuple(attempt.candidate for attempt in attempts),
        attempts.index(kept),
        node_errors=checked.node_errors,
        diverges_at=checked.diverges_at,
        changes=plan.inspection.changes,
        remarks=(*tuner.remarks, *_caveats(kept.candidate, samples)),
        budget=budget,
    )
    if kept.candidate.timing and kept.folder:
        results = with_engine_timings(results, open_model(kept.folder, export_spec, machine), samples.batches[0])
    if results.verdict == "built":
        unproved = replace(kept.candidate, comparison=None, remark="Built, with nothing to compare it with.")
        results = results.with_engine(unproved)
    is_wrong = results.verdict == "mismatch" and not _is_over_budget(results.engine)  # no batch is to blame for that
    return _Proof(plan, checked, results, kept, tuner, tuner.setbacks + is_wrong)


def _searched(proof: _Proof, minutes: float) -> _Proof:
    """With the fastest engine that a search of that length finds."""
    results, tuner = proof.results, proof.tuner
    if not (tuner.has_gpu and proof.kept.acceptable):
        why = "No search for a faster engine was made, since this one's answers differ." if tuner.has_gpu else NEEDS_GPU
        return proof._replace(results=replace(results, remarks=(*results.remarks, why)))
    kept, export_spec, record = find_faster(tuner, proof.kept, 60 * minutes)
    results = replace(results, search=record)
    if kept is not proof.kept:
        results = replace(results.with_engine(kept.candidate), verdict=_verdict(kept, is_its_own_reference=False))
        if kept.candidate.timing and kept.folder:
            model = open_model(kept.folder, export_spec, tuner.machine)
            results = with_engine_timings(results, model, tuner.samples[0])
    return proof._replace(plan=replace(proof.plan, export_spec=export_spec), results=results, kept=kept)


def _verdict(kept: BuiltCandidate, is_its_own_reference: bool) -> Verdict:
    candidate = kept.candidate
    assert candidate.comparison
    if candidate.comparison.outcome == "failed" and kept.excused:
        return "within_budget"
    if is_its_own_reference and candidate.precision == "fp32" and not candidate.comparison.on_gpu:
        return "mismatch" if candidate.comparison.outcome == "failed" else "built"
    return candidate.comparison.verdict


def _is_over_budget(engine: Candidate) -> bool:
    return engine.precision != "fp32" and engine.accuracy is not None and not engine.accuracy.within_budget


def _caveats(candidate: Candidate, samples: Samples) -> list[str]:
    if candidate.precision == "fp32" or samples.kind != "generated":
        return []
    title = "BF16" if "bf16" in candidate.precision else "FP16"
    return [
        f"{title} was judged on made-up inputs. Your own samples would show more surely that it holds for your data."
    ]


def _manifest(plan: BuildPlan, options: Options, results: Results, sources: tuple[SourceFile, ...]) -> Manifest:
    inspection, comparison = plan.inspection, results.engine.comparison
    tensorrt, version = flavours.load(plan.export_spec.flavour).title.split()
    versions = {"TRT Studio": trtstudio.__version__, tensorrt: version, "Python": platform.python_version()}
    for library in (*_LIBRARIES, *FORMATS[inspection.graph.format].libraries):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # installed under another name
            versions[library] = importlib.metadata.version(library)
    first = inspection.files[0].absolute()
    is_in_folder = first.stem == "saved_model" or inspection.graph.format == "huggingface"
    return Manifest(
        FORMAT_VERSION,
        folder_name(first.parent) if is_in_folder else first.stem,
        datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        sources,
        options,
        plan.export_spec,
        versions,
        results,
        verified_on=(comparison.device,) if comparison and comparison.on_gpu and results.is_proved else (),
        heads=plan.source.heads,
    )
