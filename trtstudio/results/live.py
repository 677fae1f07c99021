"""Runs a camera or a stream. Its frames cannot be read again, so they are shown and drawn as they come."""

from __future__ import annotations

import base64
import contextlib
import csv
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from trtstudio.core.events import LiveFrame, emit
from trtstudio.core.run_record import side_name
from trtstudio.results.finishing import FinishedBatch, TabulatedSample
from trtstudio.results.loop import RunLoop, Sink, repeating
from trtstudio.results.side_files import jpeg_bytes, mask_bytes
from trtstudio.results.video_writer import VideoWriter
from trtstudio.results.writer import FolderWriter
from trtstudio.runtime.canvas import ImageCanvas
from trtstudio.runtime.cells import plain_text
from trtstudio.runtime.datasets.base import Chunk, Part
from trtstudio.runtime.datasets.live import live_chunks
from trtstudio.runtime.prediction import Answered, InputFile, Prediction
from trtstudio.runtime.predictor import Predictor
from trtstudio.runtime.spec import Array
from trtstudio.runtime.tasks import task_for

PREVIEW_SIDE, PREVIEW_SECONDS, PREVIEW_QUALITY = 960, 1 / 30, 80
_TIME_BASE, _USUAL_RATE = Fraction(1, 90_000), Fraction(30)


def run_live(source: str, name: str, loop: RunLoop, writer: FolderWriter, drawn: Path | None) -> None:
    file = InputFile(name, "")
    with contextlib.ExitStack() as stack:
        video = (
            VideoWriter(drawn / side_name(_file_name(name), ".mp4"), _TIME_BASE, _USUAL_RATE, True) if drawn else None
        )
        sink = _LiveSink(writer, video and stack.enter_context(video))
        chunks = stack.enter_context(contextlib.closing(live_chunks(source, loop.predictors[0])))
        stack.enter_context(repeating(PREVIEW_SECONDS, sink.show))
        renamed = (replace(it, files=(file,), run=functools.partial(_renamed, it.run, file)) for it in chunks)
        loop.run(renamed, sink, is_live=True)


def _file_name(name: str) -> str:
    return "".join(letter if letter.isalnum() or letter in " ._-" else "_" for letter in name)


def _renamed(part: Part, file: InputFile, predictor: Predictor) -> Iterator[list[Answered]]:
    for batch in part(predictor):
        yield [replace(answer, source=file) for answer in batch]


class _LiveSink(Sink[FinishedBatch]):
    def __init__(self, writer: FolderWriter, video: VideoWriter | None) -> None:
        self._writer, self._video, self._task = writer, video, task_for(writer.record.task)
        self._newest: list[tuple[Array, TabulatedSample]] = []
        self.ahead = writer.ahead

    def finish(self, batch: list[Answered]) -> FinishedBatch:
        finished = self._writer.finish(batch)
        for answer, sample in zip(batch, finished.answers, strict=True):
            if isinstance(answer, Prediction) and isinstance(sample, TabulatedSample) and answer.pixels is not None:
                self._newest = [(answer.pixels, sample)]
                if self._video:  # live chunks run one after another, so these come in order
                    canvas = ImageCanvas(answer.pixels)
                    self._task.draw(canvas, _by_column(sample, sample.rows.lines), dict(sample.rows.masks))
                    self._video.add(np.asarray(canvas.image), sample.place["time"])
        return finished

    def add(self, finished: FinishedBatch) -> None:
        self._writer.add(finished)

    def end(self, chunk: Chunk) -> None:
        self._writer.end(chunk)

    def show(self) -> None:
        """Sending waits for the reader, and what comes meanwhile is never shown."""
        newest, self._newest = self._newest, []
        for pixels, sample in newest:
            image = Image.fromarray(pixels)
            image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE), Image.Resampling.BILINEAR)
            start = {"file": sample.source.name} | {name: str(value) for name, value in sample.place.items()}
            rows = tuple(start | row for row in _by_column(sample, sample.rows.candidates or sample.rows.lines))
            masks = [
                mask_bytes(np.asarray(Image.fromarray(mask).resize(image.size, Image.Resampling.NEAREST)))
                for mask in list(sample.rows.masks.values())[: not self._task.spec.detector]
            ]
            jpeg, mask = (base64.b64encode(it).decode() for it in (jpeg_bytes(image, PREVIEW_QUALITY), b"".join(masks)))
            emit(LiveFrame(jpeg, pixels.shape[1], pixels.shape[0], rows, mask))


def _by_column(sample: TabulatedSample, lines: Sequence[str]) -> list[dict[str, str]]:
    return [dict(zip(sample.rows.columns, map(plain_text, row), strict=False)) for row in csv.reader(lines)]
