"""Everything up to the first build, leaving the graphs on disk so that none is held while TensorRT works."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from trtstudio.build.targets import BuildSettings
from trtstudio.core.errors import UserError
from trtstudio.core.findings import Inspection
from trtstudio.core.options import Options
from trtstudio.diagnose.split import Part, split
from trtstudio.ir.lowered import InputHint, Lowered
from trtstudio.ir.provenance import all_nodes
from trtstudio.ir.saving import save_model
from trtstudio.ir.shapes import Sizes
from trtstudio.measure.batch_norm import NormalisationProbe, first_normalisation
from trtstudio.pipeline.batching import with_batch
from trtstudio.pipeline.check import diagnose_stage
from trtstudio.pipeline.lower import lower
from trtstudio.pipeline.rewrite import rewrite
from trtstudio.pipeline.source import OriginalModel
from trtstudio.readers.base import SourceModel, require_convertible
from trtstudio.runtime.spec import ExportSpec, Segment

_QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "Round")


@dataclass(frozen=True)
class BuildPlan:
    folder: Path  # the FP32 graph of each segment
    export_spec: ExportSpec
    inspection: Inspection
    source: OriginalModel
    hints: Mapping[str, InputHint]
    rewritten: bool  # the graphs differ from the baseline
    quantizes_activations: bool  # it rounds activations, so that the least difference can flip a whole step
    half_precision: bool = False  # the original computes in 16-bit floats
    unseeded_randomness: bool = False  # no two runs can be made to agree
    single: BuildPlan | None = None  # the same for one sample at a time, to fall back on where the batch is our choice
    normalisation: NormalisationProbe | None = None  # where there are samples to hold against it


def make_plan(
    model: SourceModel, scanned: Inspection, options: Options, settings: BuildSettings, work: Path, trial_build: bool
) -> BuildPlan:
    lowered = lower(model, scanned, options)
    folder, baseline = work / "fp32", work / "baseline.onnx"
    folder.mkdir(parents=True)
    save_model(lowered.model, baseline)
    source = OriginalModel(baseline, lowered.inputs, lowered.original, lowered.no_original, lowered.heads)
    quantizes_activations = any(node.op_type in _QUANTISERS for node in all_nodes(lowered.model.graph))
    normalisation = first_normalisation(lowered) if options.samples or options.labelled_data else None
    rewritten = rewrite(lowered, options)
    diagnosis = diagnose_stage(lowered, scanned, settings, trial_build)
    inspection = replace(diagnosis.inspection, text=lowered.text)
    require_convertible(inspection)
    parts = split(lowered.model, lowered.graph_inputs, diagnosis)
    if not any(part.runs_on == "tensorrt" for part in parts):
        first = f" {inspection.problems[0].reason} {inspection.problems[0].advice}" if inspection.problems else ""
        raise UserError(f"No part of this model that is worth an engine can run in TensorRT.{first}")
    stems = ["model"] if len(parts) == 1 else [f"segment{number}" for number in range(1, len(parts) + 1)]
    export_spec = ExportSpec(
        inputs=inspection.inputs,
        outputs=inspection.outputs,
        segments=tuple(_write_part(part, folder, stem) for part, stem in zip(parts, stems, strict=True)),
        batched=lowered.batched,
        image=lowered.image,
        task=lowered.task,
        flavour=settings.flavour,
        built_for=settings.built_for,
        states=lowered.states,
        seeded=lowered.seeded,
        data=replace(options.data.facts, sample_rate=options.data.sample_rate or lowered.sample_rate),
        text=lowered.text,
    )
    _write_files(lowered.files, folder)
    flags = rewritten or len(parts) > 1, quantizes_activations, lowered.half_precision, lowered.unseeded_randomness
    plan = BuildPlan(folder, export_spec, inspection, source, lowered.hints, *flags, normalisation=normalisation)
    ranged = None if diagnosis.faults else with_batch(model, scanned, lowered, options, settings)
    if ranged:
        plan = _ranged_plan(plan, ranged, work / "batched")
        _write_files(lowered.files, plan.folder)
    return plan


def _write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(content)


def _ranged_plan(single: BuildPlan, ranged: Lowered, folder: Path) -> BuildPlan:
    folder.mkdir()
    export_spec, sizes = single.export_spec, Sizes(ranged.model, ranged.inputs)
    segment = _write_part(
        Part("tensorrt", ranged.inputs, export_spec.segments[0].outputs, ranged.model), folder, "model"
    )
    outputs = tuple(sizes.spec(spec.name) for spec in export_spec.outputs)
    export_spec = replace(export_spec, inputs=ranged.inputs, outputs=outputs, segments=(segment,))
    return replace(single, folder=folder, export_spec=export_spec, single=single)


def _write_part(part: Part, folder: Path, stem: str) -> Segment:
    inputs = tuple(spec.name for spec in part.inputs)
    if part.model is None:
        (folder / f"{stem}.pb").write_bytes(part.graph_def)
        return Segment(part.runs_on, f"{stem}.pb", inputs, part.outputs, feeds=part.feeds, fetches=part.fetches)
    save_model(part.model, folder / f"{stem}.onnx")
    engine = f"{stem}.engine" if part.runs_on == "tensorrt" else None
    return Segment(part.runs_on, f"{stem}.onnx", inputs, part.outputs, engine, profile=part.inputs if engine else ())
