"""Finds input sizes that a graph takes: first by its shapes alone, and then by running TensorFlow."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.core.graph import Shape
from trtstudio.readers.tensorflow import schema, sizes
from trtstudio.readers.tensorflow.convert import repairs, variables
from trtstudio.readers.tensorflow.convert.emitter import Emitter
from trtstudio.readers.tensorflow.convert.hints import input_hints
from trtstudio.readers.tensorflow.convert.kernels import Kernels
from trtstudio.readers.tensorflow.convert.original import Runner
from trtstudio.readers.tensorflow.convert.values import Misfit, Value
from trtstudio.readers.tensorflow.convert.walk import Walk
from trtstudio.readers.tensorflow.plan import Input, Plan
from trtstudio.readers.tensorflow.sizes import Shapes

_LARGEST = {1: 1 << 22, 2: 4096}  # size, by the number of free axes
_PATIENCE_SECONDS = 60
_MOST_FAILED_RUNS = 8


class Fitter:
    """A plan's graph with its weights and its repairs, ready to be walked at any input size."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.kernels = plan, Kernels()
        self.frozen = variables.freeze(plan.model, plan.graph)
        self.runnable = repairs.without_dropout(self.frozen, plan.dropouts)
        self.graph, self.dilated = repairs.restore_dilation(self.runnable, plan.outputs.values())
        self._failed_runs = 0

    def walk(self, shapes: Mapping[str, Shape], writes: bool = False) -> tuple[Walk, list[Value]]:
        """The finished walk and the outputs. Raises Misfit."""
        emitter = Emitter(self.kernels, writes)
        emitter.builder.reserve(*self.plan.outputs, *(item.spec.name for item in self.plan.inputs))
        inputs = {
            item.node: Value(schema.TYPE_NUMBERS[item.spec.dtype], shapes[item.node], item.spec.name)
            for item in self.plan.inputs
        }
        walk = Walk(self.graph, emitter, inputs)
        return walk, walk.values(list(self.plan.outputs.values()))

    def misfit(self, shapes: Shapes) -> Misfit | None:
        try:
            outputs = self.walk(shapes)[1]
        except Misfit as misfit:
            return misfit
        empty = [name for name, value in zip(self.plan.outputs, outputs, strict=True) if 0 in (value.shape or ())]
        return Misfit("Nothing is left of the input by then.", node=empty[0]) if empty else None

    def propose(self, items: Sequence[Input]) -> Shapes | None:
        """Shapes for all the inputs, in which only those of `items` were chosen."""
        for forms in sizes.form_choices(items):
            if found := self._search(items, forms):
                return found
        return None

    def _search(self, items: Sequence[Input], forms: Sequence[Shape]) -> Shapes | None:
        """Try the usual sizes. A node that says by how much the size is out narrows the rest down."""
        free = max(form.count(None) for form in forms)
        least, most = 1, _LARGEST.get(free, 512)
        usual, complaints, size = list(sizes.usual_sizes(forms)), set(), 0
        is_told = False
        while least <= most and self._failed_runs < _MOST_FAILED_RUNS:
            usual = [other for other in usual if least <= other <= most and other != size]
            if not usual and not is_told:
                return None
            size = usual[0] if usual else max(math.isqrt(least * most) // 2 * 2, least)
            shapes = sizes.with_size(self.plan.inputs, items, forms, size)
            if (misfit := self.misfit(shapes)) is None and self._runs(shapes):
                return shapes
            if not free or (misfit and misfit.growth is None and (misfit.node, str(misfit)) in complaints):
                return None  # it is not the size that is wrong
            if misfit and misfit.growth:
                is_told = True
                least, most = (size + 1, most) if misfit.growth > 1 else (least, size - 1)
                usual += [round(size * misfit.growth)] if free == 1 else []
            elif not usual:
                least = size + 1
            complaints.add((misfit.node, str(misfit)) if misfit else ("", ""))
        return None

    @functools.cached_property
    def _runner(self) -> Runner:
        return Runner(self.plan, self.frozen, _PATIENCE_SECONDS)

    def _runs(self, shapes: Shapes) -> bool:
        """Where no input can be made up, the shapes have to do."""
        hints, sample = input_hints(self.plan, self.frozen), {}
        for item in self.plan.inputs:
            hint = hints[item.spec.name]
            if self.plan.steering or (item.spec.dtype == "string" and not hint.files):
                return True
            value = hint.files[0] if hint.files else 1 if hint.high is None else hint.high
            sample[item.spec.name] = np.full(shapes[item.node], value, item.spec.numpy_dtype)
        try:
            self._runner.run(sample)
        except UserError:
            self._failed_runs += 1
            return False
        return True
