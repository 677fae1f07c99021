"""A predictor with no model behind it, which keeps some of the inputs that the datasets give it."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from trtstudio.runtime import batches
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.datasets.tiles.blank import GLASS, NOISE
from trtstudio.runtime.errors import UserError
from trtstudio.runtime.export_runner import ExportRunner
from trtstudio.runtime.image_batches import HostBatch
from trtstudio.runtime.images import fit_geometry
from trtstudio.runtime.prediction import Answered, Frame, Image, Prediction, Skipped, upright_size
from trtstudio.runtime.predictor import Predictor
from trtstudio.runtime.spec import Array, Arrays, ExportSpec
from trtstudio.runtime.tokens import EncodedText


@dataclass(frozen=True, eq=False)
class _UnopenedModel:
    """As much of an export as a dataset looks at."""

    export_spec: ExportSpec
    folder: Path | None
    gpu: None = None


class _Kept(NamedTuple):
    number: int
    sample: Arrays
    is_blank: bool


class InputRecorder(Predictor):
    """Every sample since `start` has the same chance to be kept. Floats stay as wide as their file has them."""

    runs_in_order = True

    def __init__(self, export_spec: ExportSpec, options: DataOptions, folder: Path | None = None) -> None:
        """`folder` holds the segments' graphs, if they have been written."""
        model = _UnopenedModel(export_spec if folder else replace(export_spec, segments=()), folder)
        super().__init__(cast(ExportRunner, model), replace(options, decoder="cpu", keep_blank=False))
        self._random = random.Random(0)
        self.start(0)

    def start(self, room: int) -> None:
        self.offered, self._room = 0, room
        self._reservoir: dict[int, _Kept] = {}

    @property
    def kept(self) -> list[Arrays]:
        """One sample each, in their file's order."""
        return [kept.sample for kept in sorted(self._reservoir.values(), key=lambda kept: kept.number)]

    def forget_blanks(self) -> None:
        self._reservoir = {slot: kept for slot, kept in self._reservoir.items() if not kept.is_blank}

    def start_file(self) -> None:
        pass

    def arrays(self, inputs: Arrays) -> Arrays:
        inputs = batches.conform(inputs, self.export_spec)
        for row in range(batches.batch_size(inputs, self.export_spec)):
            self._offer(functools.partial(self._row, inputs, row))
        return {}

    def encode(self, texts: Sequence[Sequence[str]]) -> list[EncodedText | UserError]:
        if self.export_spec.segments:
            return super().encode(texts)
        # With no tokenizer written yet, it can only be seen that there are texts.
        blank = {spec.name: np.zeros((1, *spec.opt_shape[1:]), spec.numpy_dtype) for spec in self.export_spec.inputs}
        return [EncodedText(blank)] * len(texts)

    def images(self, frames: Iterable[Frame | Skipped]) -> Iterator[list[Answered]]:
        for frame in frames:
            yield [frame if isinstance(frame, Skipped) else self._answer(frame)]

    def masks(self, tiles: Sequence[Array]) -> dict[str, Array]:
        for tile in tiles:
            self._offer(functools.partial(self._fitted, tile), tile)
        return {"": np.zeros((len(tiles), *tiles[0].shape[:-1]), np.uint8)}

    def _offer(self, make: Callable[[], Arrays], image: Image | None = None) -> None:
        """Reservoir sampling, so that a sample which is passed over costs nothing."""
        slot = self.offered if self.offered < self._room else math.floor(self._random.random() * (self.offered + 1))
        if slot < self._room:
            self._reservoir[slot] = _Kept(self.offered, self._with_fixed(make()), _is_blank(image))
        self.offered += 1

    def _row(self, inputs: Arrays, row: int) -> Arrays:
        if not self.export_spec.batched:
            return {name: array.copy() for name, array in inputs.items()}
        return {name: array[row : row + 1].copy() for name, array in inputs.items()}

    def _fitted(self, image: Image) -> Arrays:
        batch = HostBatch(self.export_spec, lambda inputs: self._row(batches.conform(inputs, self.export_spec), 0))
        batch.add(image)
        return batch.run()

    def _answer(self, frame: Frame) -> Answered:
        assert self.export_spec.image
        try:
            self._offer(functools.partial(self._fitted, frame.image), frame.image)
        except UserError as error:
            return Skipped(frame.file, error)
        width, height = upright_size(frame.image)
        placement = fit_geometry(height, width, self.export_spec.image).placement
        nothing_found = () if self.export_spec.task.detector else None
        return Prediction(frame.file, {}, nothing_found, frame.place, (width, height), placement)


def _is_blank(image: Image | None) -> bool:
    """A run shows the model a few blank tiles, to learn its answer for the rest."""
    if not isinstance(image, np.ndarray):
        return False
    low, high = (end(end(image, 0).reshape(-1, image.shape[-1]), 0) for end in (np.min, np.max))
    return bool((high - low).max() <= (NOISE if low.min() >= GLASS else 0))
