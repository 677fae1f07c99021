"""An export for use in a program."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from .data_kinds import TOKENS_CUT
from .data_options import DataOptions
from .datasets.chunks import chunks_of
from .datasets.listing import list_files, with_stamps
from .errors import UserError
from .export_runner import ExportRunner
from .prediction import Prediction, Skipped
from .predictor import Predictor
from .streaming import stream_chunks


class Model(ExportRunner):
    """Runs an export on the GPU or, with `cpu`, runs its ONNX graphs. Close it, or use `with`, to free the GPU."""

    _predictor: Predictor | None = None
    _reading: weakref.ref[Generator[Any, None, None]] | None = None

    def predict(
        self, paths: Iterable[str | Path], on_skip: Callable[[Path, UserError], None] | None = None, **options: Any
    ) -> Iterator[Prediction]:
        """Run files of any kind, or folders of them. `options` are the fields of DataOptions.

        A file that cannot be used goes to `on_skip`. Without it that is an error, or a warning where the file only lay
        in a folder and is of no kind that the model takes.
        """
        files = with_stamps(list_files([*map(Path, paths)]))
        self._stop_reading()
        chosen = DataOptions(**options).or_else(self.export_spec.data)
        if self._predictor is None or self._predictor.options != chosen:
            self._close_predictor()
            self._predictor = Predictor(self, chosen)
        batches = stream_chunks(chunks_of(files, self._predictor), [self._predictor], list)
        self._reading, count, stray = weakref.ref(batches), 0, None
        with contextlib.closing(batches):
            for answer in (answer for batch in batches if isinstance(batch, list) for answer in batch):
                if not isinstance(answer, Skipped):
                    count += 1
                    if TOKENS_CUT in answer.carried:
                        cut = f"{answer.file.name} has text past the model's limit, which is left out."
                        warnings.warn(cut, stacklevel=2)
                    yield answer
                elif on_skip:
                    on_skip(answer.source.path, answer.error)
                elif answer.stray:
                    warnings.warn(str(answer.error), stacklevel=2)
                    stray = stray or answer.error
                else:
                    raise answer.error
        if stray and not count:
            raise stray
        if not self._reading or self._reading() is not batches:
            raise UserError("This model was closed, or given other files, before these were done. Finish one first.")

    def close(self) -> None:
        self._stop_reading()
        self._close_predictor()
        super().close()

    def _stop_reading(self) -> None:
        if self._reading and (batches := self._reading()):
            batches.close()
        self._reading = None

    def _close_predictor(self) -> None:
        if self._predictor:
            self._predictor.close()
        self._predictor = None
