"""The other ways to build one candidate, and the sizes of input at which they are timed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trtstudio.runtime.batches import engine_batches, narrowed
from trtstudio.runtime.building import profile_batches
from trtstudio.runtime.spec import Arrays, ExportSpec, Size, SizeRange, TensorSpec, has_ranges
from trtstudio.runtime.tokens import text_lengths
from trtstudio.tune.recipe import REWRITES, GraphRecipe

LEVELS = (5, 4, 2)  # TensorRT's own is 3


class InputSize(NamedTuple):
    """One that the runtime gives an engine. Any other free size is at its usual value."""

    batch: int
    tokens: int = 0

    def __str__(self) -> str:
        return f"batch {self.batch}" + f" of {self.tokens} tokens" * (self.tokens > 0)

    def of(self, spec: TensorSpec, batched: bool) -> TensorSpec:
        def fixed(axis: int, size: Size | None) -> int | None:
            if not isinstance(size, SizeRange):
                return size
            return self.batch if batched and axis == 0 else self.tokens or size.opt

        return replace(spec, shape=spec.shape and tuple(fixed(*axis) for axis in enumerate(spec.shape)))

    def filled(self, sample: Arrays, export_spec: ExportSpec) -> Arrays:
        """The sample, repeated or cut along each axis."""
        arrays = narrowed(sample, export_spec)
        for spec in export_spec.inputs:
            for axis, size in enumerate(self.of(spec, export_spec.batched).shape or ()):
                if isinstance(size, int) and size != arrays[spec.name].shape[axis]:
                    arrays[spec.name] = arrays[spec.name].take(np.arange(size), axis, mode="wrap")
        return arrays


def input_sizes(export_spec: ExportSpec) -> list[InputSize]:
    lengths = text_lengths(export_spec) if export_spec.text else [0]
    return [InputSize(batch, length) for batch in engine_batches(export_spec) for length in lengths]


@dataclass(frozen=True)
class Variant:
    """All that decides an engine."""

    recipe: GraphRecipe
    export_spec: ExportSpec


class VariantStep(NamedTuple):
    """One step from a variant to another."""

    title: str
    rewrite: str = ""  # to switch on or off
    level: int | None = None
    fixed_shapes: tuple[tuple[TensorSpec, ...], ...] = ()

    def of(self, variant: Variant) -> Variant:
        wanted = set(variant.recipe.rewrites) ^ {self.rewrite}
        recipe = replace(variant.recipe, rewrites=tuple(name for name in REWRITES if name in wanted))
        segments = []
        for segment in variant.export_spec.segments:
            old = segment.choices
            new = replace(old, level=self.level or old.level, fixed_shapes=self.fixed_shapes or old.fixed_shapes)
            segments.append(replace(segment, choices=new) if segment.engine else segment)
        return Variant(recipe, replace(variant.export_spec, segments=tuple(segments)))


def changes(variant: Variant) -> Iterator[VariantStep]:
    """The likeliest to pay first. The builder's levels take longest, and so come last."""
    if shapes := _fixed_shapes(variant.export_spec):
        yield VariantStep("A fixed shape for each size that is run", fixed_shapes=shapes)
    used = variant.recipe.rewrites
    for name in sorted(REWRITES, key=used.__contains__):
        yield VariantStep(f"{'Without' if name in used else 'With'} {REWRITES[name].title}", rewrite=name)
    for level in LEVELS:
        yield VariantStep(f"Builder level {level}", level=level)


def _fixed_shapes(export_spec: ExportSpec) -> tuple[tuple[TensorSpec, ...], ...]:
    """Those that the engine has no profile for yet. What passes between segments may have any size."""
    (segment, *others), sizes = export_spec.segments, input_sizes(export_spec)
    is_ranged = has_ranges(segment.profile)
    if others or not is_ranged:
        return ()
    fixed = profile_batches(segment.profile) if export_spec.flavour == "rtx" else ()
    wanted = (size for size in sizes if size.batch not in fixed)
    return tuple(tuple(size.of(spec, export_spec.batched) for spec in segment.profile) for size in wanted)
