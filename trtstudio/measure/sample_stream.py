"""Samples from all over the user's data, read one by one through the datasets that a run uses."""

from __future__ import annotations

import collections
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from trtstudio.core.errors import MachineError, OpenQuestion, UserError
from trtstudio.core.findings import Question
from trtstudio.core.presets import AUTO, PRESETS, image_layout
from trtstudio.core.results import SampleKind
from trtstudio.measure.recorder import InputRecorder
from trtstudio.runtime import batches
from trtstudio.runtime.data_kinds import kind_by_name
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.datasets.base import Chunk, skipped
from trtstudio.runtime.datasets.chunks import chunks_of
from trtstudio.runtime.errors import UnknownWhiteLevel, UnsettledOption
from trtstudio.runtime.files import takes_any_file
from trtstudio.runtime.prediction import Answered, InputFile, Prediction, Skipped
from trtstudio.runtime.spec import Arrays, ExportSpec

T = TypeVar("T")
MAX_PARTS = 32  # of one file that are read before it is known whether they give enough
FEW_PARTS = 8  # Fewer are read to their ends, since their starts alone would not be spread.
READ_FOR_EACH = 8  # samples that are read from the start of a part, for each that is kept
MAX_FAILURES = 32  # of one kind of file, before any has been of use
_SAMPLES_IN: dict[str | None, SampleKind] = {"video": "frames", "tables": "rows", "sound": "windows"}


class SampleStream:
    """At most `wanted` samples, the same ones each time. A file that cannot be used is left out, unless none can.

    With `hurried`, nothing is read beyond what gives that many. The attributes tell of what has been read so far.
    """

    def __init__(
        self,
        files: Sequence[InputFile],
        export_spec: ExportSpec,
        options: DataOptions,
        wanted: int,
        folder: Path | None = None,
        hurried: bool = False,
    ) -> None:
        self._export_spec, self._folder = export_spec, folder
        self._files = [file for file in files if not file.in_folder or self._kind(file)] or files
        self._options, self._wanted, self._hurried = options, wanted, hurried
        self._forget()

    def __iter__(self) -> Iterator[Arrays]:
        self._forget()
        self._recorder = InputRecorder(self._export_spec, self._options, self._folder)
        self.require_preset()
        yield from _spread(self._files, self._wanted, self._from_file, self._wanted, _smallest_first)
        if not self.count:
            failures = sorted(self._failures.values(), key=lambda failure: failure.stray)
            name = self._files[0].path.name
            raise failures[0].error if failures else UserError(f"{name} is empty or blank. Give other samples.")

    def batches(self) -> Iterator[Arrays]:
        return in_batches(self, self._export_spec)

    @property
    def left_out(self) -> tuple[str, ...]:
        """The cause for each file that should have been of use."""
        return tuple(str(failure.error) for failure in self._failures.values() if not failure.stray)

    @property
    def kind(self) -> SampleKind:
        return next(iter(self._kinds)) if len(self._kinds) == 1 else "arrays"

    @property
    def files(self) -> list[InputFile]:
        """All that are of the kinds which gave samples, read or not."""
        return [file for file in self._files if self._kind(file) in self._useful]

    @property
    def available(self) -> int | None:
        """How many samples the data holds, where that is known without reading more."""
        if self._cut_short:
            return None
        if set(self._held.values()) == {1}:
            return len(self.files)
        return sum(self._held.values()) if self._opened == len(self._files) else None

    def _kind(self, file: InputFile) -> str | None:
        return kind_by_name(file.location, self._export_spec.text)

    def _forget(self) -> None:
        self.count, self._opened, self._cut_short = 0, 0, False
        self._held: collections.Counter[str] = collections.Counter()  # samples, by file
        self._failures: dict[str, Skipped] = {}
        self._kinds: set[SampleKind] = set()
        self._useful: set[str | None] = set()  # kinds of file
        self._tries: collections.Counter[str | None] = collections.Counter()

    def require_preset(self) -> None:
        spec = self._export_spec
        has_images = (kind_by_name(file.location) in ("images", "stacks", "video") for file in self._files)
        if not spec.image and (layout := image_layout(spec.inputs)) and any(has_images):
            text = "The samples are pictures, and the model file does not say how pixels were scaled in training."
            raise OpenQuestion(Question("preset", layout.input, text, f"--preset {'|'.join((*PRESETS, AUTO))}"))

    def _from_file(self, file: InputFile, wanted: int, neighbours: int) -> Iterator[Arrays]:
        kind = self._kind(file)
        self._opened += 1
        self._tries[kind] += 1
        if kind not in self._useful and self._tries[kind] > MAX_FAILURES:
            return
        chunks, read = list(chunks_of([file], self._recorder)), 0

        def from_chunk(chunk: Chunk, share: int, others: int) -> Iterator[Arrays]:
            nonlocal read
            read += 1
            enough = share if self._hurried else share * READ_FOR_EACH if neighbours * others >= FEW_PARTS else math.inf
            for sample in self._read(chunk, share, enough):
                if all(np.isfinite(array).all() for array in sample.values() if array.dtype.kind == "f"):
                    self.count += 1
                    self._useful.add(kind)
                    yield sample
                else:
                    text = f"{file.path.name} holds NaN or infinite values. Remove them, or leave that sample out."
                    self._take(Skipped(file, UserError(text)))

        yield from _spread(chunks, wanted, from_chunk, MAX_PARTS)
        self._cut_short |= read < len(chunks)

    def _read(self, chunk: Chunk, wanted: int, enough: float) -> list[Arrays]:
        (file,), recorder = chunk.files, self._recorder
        recorder.start(wanted)
        seen, is_tiled = 0, False
        try:
            for answers in chunk.run(recorder):
                for answer in answers:
                    self._take(answer)
                    is_tiled |= isinstance(answer, Prediction) and answer.region is not None
                if seen >= enough and recorder.offered > seen:  # there was more
                    self._cut_short = True
                    break
                seen = recorder.offered
        except (MachineError, UnknownWhiteLevel, UnsettledOption):
            raise
        except (UserError, OSError) as error:
            self._take(skipped(file, error))
        if recorder.offered:
            self._held[file.name] += recorder.offered
        if is_tiled:
            self._cut_short = True  # tiles overlap, and have no one count
            recorder.forget_blanks()
        return recorder.kept

    def _take(self, answer: Answered) -> None:
        if isinstance(answer, Prediction):
            self._kinds.add("arrays" if takes_any_file(self._export_spec) else _kind_of(answer))
        elif isinstance(answer.error, UnknownWhiteLevel | UnsettledOption) and not answer.stray:
            raise answer.error
        else:
            self._failures.setdefault(answer.source.name, answer)


def in_batches(samples: Iterable[Arrays], export_spec: ExportSpec) -> Iterator[Arrays]:
    """Samples of one shape share batches of the usual size; a short batch is filled up with its own rows."""
    size = batches.batch_range(export_spec).opt
    alike: dict[object, list[Arrays]] = collections.defaultdict(list)
    for sample in samples:
        shapes = tuple(array.shape for array in sample.values())
        alike[shapes].append(sample)
        if len(alike[shapes]) == size:
            yield batches.join(alike.pop(shapes))
    for short in alike.values():
        yield batches.join(list(itertools.islice(itertools.cycle(short), size)))


def _kind_of(answer: Prediction) -> SampleKind:
    if kind := _SAMPLES_IN.get(kind_by_name(answer.source.location, for_text="row" in answer.place)):
        return kind
    return "tiles" if answer.region else "pages" if "page" in answer.place else "pictures" if answer.size else "arrays"


def _spread(
    items: Sequence[T],
    wanted: int,
    read: Callable[[T, int, int], Iterable[Arrays]],
    at_once: int,
    arrange: Callable[[list[T]], list[T]] = list,
) -> Iterator[Arrays]:
    """`read(item, share, items in this turn)` for items drawn by lot, since data is often sorted by class.

    What one does not give falls to those after it, and then to further turns.
    """
    waiting = list(range(len(items)))
    random.Random(0).shuffle(waiting)
    while wanted and waiting:
        turn = arrange([items[at] for at in sorted(waiting.pop() for _ in range(min(wanted, at_once, len(waiting))))])
        for done, item in enumerate(turn):
            for sample in read(item, math.ceil(wanted / (len(turn) - done)), len(turn)) if wanted else ():
                wanted -= 1
                yield sample


def _smallest_first(files: list[InputFile]) -> list[InputFile]:
    """So that the files with many samples make up for those with few."""

    def size(file: InputFile) -> int:
        return file.path.stat().st_size if kind_by_name(file.location) != "images" and file.path.is_file() else 0

    return sorted(files, key=size)
