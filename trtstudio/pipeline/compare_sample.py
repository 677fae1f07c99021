"""Runs the one sample that a row of results is about through the original and the export."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.core.jobs import CompareSample, TryOut
from trtstudio.core.results import SampleComparison
from trtstudio.measure.recorder import InputRecorder
from trtstudio.pipeline.try_out import try_out
from trtstudio.runtime.data_kinds import kind_by_name
from trtstudio.runtime.datasets.chunks import chunks_of
from trtstudio.runtime.datasets.tiles.whole import WholeLevels
from trtstudio.runtime.images import as_uint8, fit_geometry
from trtstudio.runtime.levels import as_tile
from trtstudio.runtime.manifest import read_export_spec
from trtstudio.runtime.pages.channels import pages_as_channels
from trtstudio.runtime.pages.opening import open_stack
from trtstudio.runtime.pages.pixels import PixelReader
from trtstudio.runtime.placing import find_detections
from trtstudio.runtime.prediction import Frame, InputFile, Prediction
from trtstudio.runtime.spec import Array, Arrays, ExportSpec
from trtstudio.runtime.tiling import PictureFacts, is_tiled, tiling_task

_BATCH = 1 << 16  # more samples than any dataset gives at once


def compare_sample(job: CompareSample) -> tuple[SampleComparison, ...]:
    spec = read_export_spec(job.folder)
    job = replace(job, options=job.options.or_else(spec.data))
    recorder, file = (
        InputRecorder(spec, job.options, job.folder if spec.text else None),
        InputFile(job.file.name, str(job.file)),
    )
    kind = kind_by_name(job.file.name)
    if not spec.image or kind in ("tables", "sound", "arrays"):
        return (_compared(job, _inputs_at(file, job.place, recorder)),)
    pixels = _frame(job) if kind == "video" else _page_or_tile(job, spec)
    brightened = pixels if pixels.dtype == np.uint8 else pixels * np.float32(255 / max(float(pixels.max()), 1e-6))
    shown = as_uint8(brightened)[..., [0, -1, 0] if pixels.shape[2] < 3 else [0, 1, 2]]
    # Both sides get the same pixels, which an engine that takes 8 bits needs rounded.
    pixels = as_uint8(pixels) if spec.inputs[0].dtype == "uint8" else pixels
    recorder.start(1)
    list(recorder.images([Frame(file, pixels)]))
    result, placement = _compared(job, recorder.kept[0]), fit_geometry(*pixels.shape[:2], spec.image).placement
    task = recorder.export_spec.task
    original, converted = (
        replace(answer, detections=find_detections(answer.outputs, task, placement, (pixels.shape[1], pixels.shape[0])))
        for answer in (result.original, result.converted)
    )
    return (replace(result, image=shown, original=original, converted=converted),)


def _compared(job: CompareSample, inputs: Arrays) -> SampleComparison:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "sample.npz"), allow_pickle=False, **inputs)
        return replace(try_out(TryOut(job.folder, (path,), job.machine))[0], file=job.file)


def _inputs_at(file: InputFile, place: dict[str, float], recorder: InputRecorder) -> Arrays:
    for chunk in chunks_of([file], recorder):
        recorder.start(_BATCH)
        for answers in chunk.run(recorder):
            predictions = [answer for answer in answers if isinstance(answer, Prediction)]
            if len(predictions) == 1 and not predictions[0].place and recorder.kept:  # one array of many samples
                return recorder.kept[min(int(place.get("row", 0)), len(recorder.kept) - 1)]
            for prediction, inputs in zip(predictions, recorder.kept, strict=False):
                if all(abs(value - place.get(name, value)) < 1e-5 for name, value in prediction.place.items()):
                    return inputs
            recorder.start(_BATCH)
    raise UserError(f"{file.name} no longer holds that sample. Run it again.")


def _frame(job: CompareSample) -> Array:
    from trtstudio.runtime.datasets.video.reader import VideoReader  # it loads FFmpeg

    with VideoReader(job.file, job.options.white_level) as reader:
        return reader.pixels_at(job.place.get("time", 0))


def _page_or_tile(job: CompareSample, spec: ExportSpec) -> Array:
    """Of an image that a run cuts into tiles, one tile around the given pixel."""
    image, options, stack = spec.image, job.options, open_stack(job.file)
    assert image
    pages = pages_as_channels(stack.pages, image.channels, options.channels, keeps_depth=False) or stack.pages
    page = pages[min(int(job.place.get("page", job.place.get("frame", 0))), len(pages) - 1)]
    page = (page, *page.reduced)[min(options.level, len(page.reduced))]
    reader = PixelReader(stack.name, [page], image.channels, options.channels, options.white_level or image.white)
    reader.settle()
    if not is_tiled(PictureFacts(page.width, page.height, stack.kind), image, tiling_task(spec), options.tiles):
        return reader.whole(page)

    def around(middle: float, side: int, length: int) -> range:
        return range(length)[max(min(round(middle - side / 2), length - side), 0) :][:side]

    rows = around(job.place.get("y", page.height / 2), image.height, page.height)
    tile = reader.read(page, rows, around(job.place.get("x", page.width / 2), image.width, page.width))
    return as_tile(tile, WholeLevels(reader, [page], image.channels) if image.per_picture else None)
