"""Opens an export's engines on this GPU, or builds others from its graphs."""

from __future__ import annotations

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import onnx

from trtstudio.build.engine import BuildError
from trtstudio.build.targets import settings_for
from trtstudio.core.errors import EngineDoesNotCompile, EngineDoesNotLoad
from trtstudio.core.events import StageStarted, emit, tell
from trtstudio.core.options import Machine, Options
from trtstudio.core.results import Export
from trtstudio.export.folder import FP32
from trtstudio.ir.saving import save_model
from trtstudio.rewrite.full_precision import to_full_precision
from trtstudio.runtime import flavours
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.manifest import segment_file
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import BuilderChoices, ExportSpec
from trtstudio.tune.tuner import build_segments, open_model


def load(folder: Path, export_spec: ExportSpec, machine: Machine) -> Model | None:
    """None where the engines do not load here."""
    open_gpu(machine.gpu, machine.cuda)
    try:
        if export_spec.flavour not in flavours.installed() or machine.backend not in ("auto", export_spec.flavour):
            raise EngineDoesNotLoad(f"The engine was built for {export_spec.built_for}, which is not in use here.")
        return open_model(folder, export_spec, machine)
    except EngineDoesNotLoad as error:
        tell(f"{error} Building it again from its ONNX graph.", logging.WARNING)
        return None


def has_fp32_graphs(export: Export) -> bool:
    manifest = export.manifest
    return manifest.results.engine.is_plain_fp32 or any(own.name.startswith(f"{FP32}/") for own in manifest.files)


@contextlib.contextmanager
def rebuilt(
    export: Export, export_spec: ExportSpec, machine: Machine, fp32: bool = False, full_precision: bool = False
) -> Iterator[Model]:
    """A model in a temporary folder, from the export's own graphs or from their FP32 forms."""
    settings = settings_for(Options(machine=machine))
    export_spec = replace(export_spec, flavour=settings.flavour, built_for=settings.built_for)
    aside = fp32 and not export.manifest.results.engine.is_plain_fp32
    if fp32:  # what a search chose was for the engine that has failed
        segments = tuple(replace(segment, choices=BuilderChoices()) for segment in export_spec.segments)
        export_spec = replace(export_spec, segments=segments)
    with tempfile.TemporaryDirectory() as work:
        folder = Path(work)
        if text := export_spec.text:
            shutil.copyfile(segment_file(export.folder, text.tokenizer), folder / text.tokenizer)
        for segment in export_spec.segments:
            graph = segment_file(
                export.folder, f"{FP32}/{segment.graph}" if aside and segment.engine else segment.graph
            )
            if full_precision and segment.engine:
                save_model(to_full_precision(onnx.load(graph)), folder / segment.graph)
            else:
                shutil.copyfile(graph, folder / segment.graph)
        emit(StageStarted("build", "FP32" if fp32 else "again, for this computer"))
        try:
            build_segments(folder, export_spec, settings)
        except BuildError as refusal:
            raise EngineDoesNotCompile(  # FP32 may still build, as on a card without BF16
                f"{flavours.load(settings.flavour).title} cannot build this export's graph. Convert the original model "
                f"again on this computer. It says: {' '.join(str(refusal).split())[:400]}"
            ) from refusal
        with open_model(folder, export_spec, machine) as model:
            yield model
