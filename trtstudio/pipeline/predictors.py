"""Opens an export for a run: on the CPU, on one GPU or on all, each with an engine that has passed there."""

from __future__ import annotations

import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from trtstudio.core.errors import MachineError, OutOfGpuMemory, UserError
from trtstudio.core.events import StageStarted, emit, tell
from trtstudio.core.options import Machine
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.model import Model
from trtstudio.runtime.predictor import Predictor
from trtstudio.runtime.spec import ExportSpec


def usable_machines(machine: Machine) -> list[Machine]:
    """One for each GPU that has any memory left."""
    found = []
    for index in itertools.count():
        try:
            open_gpu(index, machine.cuda)
            found.append(replace(machine, gpu=index))
        except OutOfGpuMemory:
            tell(f"GPU {index} has no memory left, and is not used.", logging.WARNING)
        except MachineError:
            break
    return found or [machine]  # which says why it cannot be opened


def open_model(
    folder: Path, export_spec: ExportSpec, machine: Machine, cpu: bool, inputs: Sequence[Path]
) -> contextlib.AbstractContextManager[Model]:
    if cpu:
        return Model(folder, cpu=True, export_spec=export_spec)
    from trtstudio.pipeline.verify_export import loaded_or_rebuilt  # it loads the builder, which takes a while

    return loaded_or_rebuilt(folder, export_spec, machine, inputs)


@contextlib.contextmanager
def open_predictor(
    folder: Path, export_spec: ExportSpec, options: DataOptions, machine: Machine, cpu: bool, inputs: Sequence[Path]
) -> Iterator[Predictor]:
    """`inputs` prove an engine whose export holds none of its own."""
    with contextlib.ExitStack() as stack:

        def checked(opening: contextlib.AbstractContextManager[Model]) -> Model:
            model = stack.enter_context(opening)
            model.check_new_sizes(folder)
            return model

        def open_deep() -> Model:
            from trtstudio.pipeline.full_depth import open_at_full_depth, with_float_pixels

            return checked(open_at_full_depth(folder, with_float_pixels(export_spec), machine, cpu, inputs))

        model = checked(open_model(folder, export_spec, machine, cpu, inputs))
        predictor = Predictor(model, options, _tried_once(open_deep))
        try:
            yield predictor
        finally:
            predictor.activate()
            predictor.close()


_building = threading.Lock()


def _tried_once(open_deep: Callable[[], Model]) -> Callable[[], Model]:
    """An engine that was refused is not built again for the next file."""
    refusals: list[str] = []

    def attempt() -> Model:
        with _building:
            if refusals:
                raise UserError(refusals[0])
            try:
                return open_deep()
            except UserError as error:
                refusals.append(str(error))
                emit(StageStarted("run"))
                raise

    return attempt
