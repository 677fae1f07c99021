"""The model before conversion, asked in the export's own terms: the same inputs in, the same outputs out."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from trtstudio.core.errors import UserError
from trtstudio.core.events import tell
from trtstudio.core.findings import Head
from trtstudio.core.results import Export, Reference
from trtstudio.export.folder import BASELINE
from trtstudio.ir.builder import tensor_spec
from trtstudio.ir.lowered import Original
from trtstudio.measure.bare_graph import BareGraphRunner
from trtstudio.measure.compare import ReferenceOutputs
from trtstudio.measure.original import FrameworkRunner
from trtstudio.measure.own_noise import own_noise, peers_of
from trtstudio.measure.samples import Samples
from trtstudio.pipeline.fingerprints import fingerprints
from trtstudio.readers import open_model
from trtstudio.readers.frameworks import FRAMEWORKS
from trtstudio.rewrite.decode import decode_reference
from trtstudio.rewrite.image_input import source_input
from trtstudio.runtime.manifest import segment_file
from trtstudio.runtime.runners.base import Runner
from trtstudio.runtime.spec import Arrays, ExportSpec, TensorSpec


@dataclass
class OriginalModel:
    baseline: Path
    inputs: tuple[TensorSpec, ...] = ()
    original: Original | None = None
    no_original: str = ""
    heads: tuple[Head, ...] = ()

    def __post_init__(self) -> None:
        if self.original and not (framework := FRAMEWORKS[getattr(self.original, "framework", "tensorflow")]).python():
            self.original, self.no_original = None, framework.missing

    def own_inputs(self, sample: Arrays, export_spec: ExportSpec) -> Arrays:
        image = export_spec.image
        if image and image.in_engine:
            sample = sample | {image.input: source_input(sample[image.input], image)}
        given = (spec for spec in self.inputs if spec.name in sample)  # states and seeds are not in a sample
        return sample | {spec.name: sample[spec.name].astype(spec.numpy_dtype, copy=False) for spec in given}

    def run_from_start(self, batches: Sequence[Arrays], export_spec: ExportSpec) -> tuple[str, list[Arrays]]:
        """Who answered, and the outputs. Where the framework fails, the baseline graph stands in from then on."""
        try:
            with SourceRunner(self, export_spec) as runner:
                return runner.title, runner.run_from_start(batches)
        except UserError as error:
            if self.original is None:
                raise
            self.original, self.no_original = None, str(error)
            tell(f"The model's own framework cannot be the reference. {error}", logging.WARNING)
        return self.run_from_start(batches, export_spec)

    def reference(self, samples: Samples, export_spec: ExportSpec) -> tuple[list[Arrays], Reference]:
        """The outputs, and the record of who gave them."""
        title, outputs = self.run_from_start(samples.batches, export_spec)
        if self.original:
            name, remark = title, ""
        else:
            name = "your model as TRT Studio read it"
            unseen = "The program that made the model did not run, so a mistake in reading its file would not show."
            remark = f"{unseen} {self.no_original}".strip()
        return outputs, Reference(name, bool(self.original), samples.count, samples.kind, remark, samples.available)

    def noise(self, batches: Sequence[Arrays], export_spec: ExportSpec, expected: Sequence[Arrays]) -> dict[str, float]:
        """By output, the error that a quantised original's own rounding explains."""
        answers = []
        for peer in peers_of(self.original):
            with contextlib.suppress(UserError), SourceRunner(replace(self, original=peer), export_spec) as runner:
                answers.append(runner.run_from_start(batches))
        return own_noise(ReferenceOutputs(tuple(expected), export_spec.task), answers)


class SourceRunner(Runner):
    """The model's framework or its baseline graph, with the preprocessing and decoding that the export has built in."""

    def __init__(self, source: OriginalModel, export_spec: ExportSpec) -> None:
        self._source, self._export_spec = source, export_spec
        self._runner = FrameworkRunner(source.original) if source.original else BareGraphRunner(source.baseline)
        self.title = self._runner.title

    def run(self, inputs: Arrays) -> Arrays:
        outputs = self._runner.run(self._source.own_inputs(inputs, self._export_spec))
        image, detector = self._export_spec.image, self._export_spec.task.detector
        return decode_reference(outputs, self._source.heads, image, detector) if image and detector else outputs

    def reset(self, seed: int | None = None) -> None:
        self._runner.reset(seed)

    def close(self) -> None:
        self._runner.close()


def source_of(export: Export) -> OriginalModel:
    """With its framework where the source files are still in place and unchanged; else the baseline graph alone."""
    manifest, files = export.manifest, export.inspection.files
    source = OriginalModel(segment_file(export.folder, BASELINE.as_posix()), heads=manifest.heads)
    references = (manifest.results.reference, *([manifest.stored.reference] if manifest.stored else []))
    if any(reference.independent for reference in references):
        with contextlib.suppress(UserError, OSError):
            if fingerprints(files) == manifest.sources:
                # Consent to run code is given for one conversion, not by a manifest.
                options = replace(manifest.options, custom_code=None, trust_code=False, names=None)
                lowered = open_model(files).lower(options)
                return replace(source, inputs=lowered.inputs, original=lowered.original)
    return replace(source, inputs=tuple(map(tensor_spec, onnx.load(source.baseline).graph.input)))
