"""Runs a few of the user's files through an export and through its original, side by side."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from trtstudio.build.targets import find_gpu
from trtstudio.core import jobs
from trtstudio.core.errors import UserError, data_question
from trtstudio.core.events import StageStarted, emit, tell
from trtstudio.core.preprocessing import with_white_level
from trtstudio.core.results import Answer, SampleComparison
from trtstudio.export.folder import read_export
from trtstudio.measure.compare import GPU_TOLERANCE, ReferenceOutputs
from trtstudio.measure.devices import device_name
from trtstudio.measure.sample_stream import SampleStream
from trtstudio.pipeline.full_depth import open_at_full_depth, with_float_pixels
from trtstudio.pipeline.predictors import open_model
from trtstudio.pipeline.source import source_of
from trtstudio.runtime import batches
from trtstudio.runtime.data_kinds import kind_by_name
from trtstudio.runtime.datasets.base import skipped
from trtstudio.runtime.datasets.listing import list_files
from trtstudio.runtime.errors import EngineTakesUint8
from trtstudio.runtime.files import Sample, load_sample
from trtstudio.runtime.images import Placement, as_uint8
from trtstudio.runtime.placing import find_detections
from trtstudio.runtime.prediction import InputFile
from trtstudio.runtime.spec import Array, ExportSpec
from trtstudio.runtime.views import read_view

MAX_COMPARED_FILES = 24


def _is_whole(file: Path) -> bool:
    """One picture, or one array, as against a file with many samples."""
    return kind_by_name(file.name) in (None, "images", "arrays")


def _samples_in(file: InputFile, wanted: int, export_spec: ExportSpec, job: jobs.TryOut) -> list[Sample]:
    if _is_whole(file.path) and (not export_spec.text or kind_by_name(file.name) == "arrays"):
        return [load_sample(file.path, export_spec)]
    image = export_spec.image
    size = (image.width, image.height) if image and image.in_engine else None
    stream = SampleStream([file], export_spec, job.data, wanted, job.folder)
    return [Sample(file.path, inputs, size and Placement(0, 0, *size), size) for inputs in stream]


def _shown(sample: Sample, export_spec: ExportSpec) -> Array | None:
    """The picture, or else the frame, page or tile as the model got it. Deep pixels are brightened."""
    if not (sample.placement and export_spec.image):
        return None
    if _is_whole(sample.file):
        return read_view(sample.file)
    pixels = sample.inputs[export_spec.image.input]
    while pixels.ndim > 3:
        pixels = pixels[len(pixels) // 2]
    if pixels.dtype != np.uint8:
        pixels = as_uint8(pixels * np.float32(255 / max(float(pixels.max()), 1e-6)))
    return pixels[..., [0, -1, 0] if pixels.shape[2] < 3 else [0, 1, 2]]


def _load(files: Sequence[InputFile], export_spec: ExportSpec, job: jobs.TryOut) -> list[Sample]:
    """The first that can be used."""
    samples: list[Sample] = []
    errors = []
    for file in files:
        if len(samples) >= MAX_COMPARED_FILES:
            tell(f"Showing the first {MAX_COMPARED_FILES} of {len(files):,} files.")
            break
        try:
            if file.problem:
                raise UserError(file.problem)
            samples += _samples_in(file, max(MAX_COMPARED_FILES // len(files), 1), export_spec, job)
        except (UserError, OSError) as error:
            if data_question(error):
                raise
            errors.append(skipped(file, error).error)
    if not samples:
        raise errors[0]
    for cause in errors:
        tell(f"Left out: {cause}", logging.WARNING)
    return samples


def try_out(job: jobs.TryOut) -> tuple[SampleComparison, ...]:
    export_spec = read_export(job.folder).manifest.export_spec
    export_spec = replace(export_spec, image=with_white_level(export_spec.image, job.white_level))
    listed, is_deep = list_files(job.inputs), False
    try:
        samples = _load(listed, export_spec, job)
    except EngineTakesUint8:
        export_spec, is_deep = with_float_pixels(export_spec), True
        samples = _load(listed, export_spec, job)
    opener, files = open_at_full_depth if is_deep else open_model, [sample.file for sample in samples]
    pieces = [list(batches.cut(sample.inputs, export_spec)) for sample in samples]
    sequences = [[batch for batch, _ in own] for own in pieces]
    if not export_spec.states:  # only a stateful model has to start anew for each file
        sequences = [[batch for sequence in sequences for batch in sequence]]
    emit(StageStarted("run"))
    with opener(job.folder, export_spec, job.machine, find_gpu(job.machine) is None, files) as model:
        converted = [outputs for sequence in sequences for outputs in model.run_from_start(sequence)]
    export = read_export(job.folder)  # FP32 may have taken the engine's place
    source, engine = source_of(export), export.manifest.results.engine
    libraries, originals = zip(*(source.run_from_start(sequence, export_spec) for sequence in sequences), strict=True)
    tolerance = max(GPU_TOLERANCE, engine.comparison.tolerance if engine.comparison else 0)
    task, compared = export_spec.task, []
    sides = itertools.chain.from_iterable(originals), iter(converted)
    for sample, own in zip(samples, pieces, strict=True):
        want, got = (batches.join([batches.trim(next(side), rows) for _, rows in own]) for side in sides)
        wanted, given = (find_detections(side, task, sample.placement, sample.size) for side in (want, got))
        original = Answer("CPU", want, wanted, library=libraries[-1])
        answer = Answer(model.device, got, given, precision=engine.precision)
        comparison = ReferenceOutputs((want,), task).compare([got], tolerance, device_name(model), bool(model.gpu))
        compared.append(SampleComparison(sample.file, _shown(sample, export_spec), original, answer, comparison))
    return tuple(compared)
