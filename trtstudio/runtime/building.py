"""TensorRT's parser and builder, as far as an export needs them to build an engine for the computer that it is on."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .cuda import Gpu
from .errors import MachineError
from .flavours import TensorRT
from .manifest import segment_file
from .spec import BuilderChoices, Segment, SizeRange, TensorSpec

BUILT_HERE = "built-here"
HALVED_BYTES = 1 << 22  # a batch this large takes so long to copy that one call runs it as two halves


class TensorRTNetwork:
    """`read` gives a parser the graph. With `dla`, a graph in FP16 goes to a Jetson's DLA as far as that takes it."""

    def __init__(self, trt: TensorRT, read: Callable[[Any], bool], dla: bool = False) -> None:
        self._trt = trt
        self._builder = trt.api.Builder(trt.logger)
        if dla and not getattr(self._builder, "num_DLA_cores", 0):
            raise MachineError("This computer has no DLA, which only some Jetson boards have. Build for its GPU.")
        # Precision is written into the graph, which is the only way that every flavour shares.
        self._parse(read, 1 << int(trt.api.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        half = trt.api.DataType.HALF
        self._on_dla = dla and any(layer.num_outputs and layer.get_output(0).dtype == half for layer in self.layers())
        self._needs_flag = self._on_dla and trt.api.__version__.startswith("10.")  # its DLA has no strong typing
        if self._needs_flag:
            self._parse(read, 0)

    def _parse(self, read: Callable[[Any], bool], flags: int) -> None:
        self._network = self._builder.create_network(flags)
        self.parser = self._trt.api.OnnxParser(self._network, self._trt.logger)  # owns the weights until the end
        self.is_parsed = read(self.parser)

    def layers(self) -> Iterator[Any]:
        return map(self._network.get_layer, range(self._network.num_layers))

    def build(
        self,
        inputs: Sequence[TensorSpec],
        choices: BuilderChoices,
        configure: Callable[[Any], None] = lambda config: None,
    ) -> Any:
        """None where the builder refuses. `inputs` gives the range of every size that the graph leaves free."""
        api, config = self._trt.api, self._builder.create_builder_config()
        if self._on_dla:
            config.default_device_type, config.DLA_core = api.DeviceType.DLA, 0
            config.set_flag(api.BuilderFlag.GPU_FALLBACK)
        if self._needs_flag:
            config.set_flag(api.BuilderFlag.FP16)
        if choices.level is not None:
            config.builder_optimization_level = choices.level
        configure(config)
        _add_profiles(self._builder, self._network, config, inputs, self._trt.flavour == "rtx", choices.fixed_shapes)
        return self._builder.build_serialized_network(self._network, config)


def engine_for_here(folder: Path, segment: Segment, trt: TensorRT, gpu: Gpu, dla: bool) -> bytes:
    """Built from the segment's graph once, and kept in the export where that may be written to."""
    graph = segment_file(folder, segment.graph).read_bytes()
    key = hashlib.sha256(graph)
    key.update(repr((trt.title, gpu.name, dla, segment.profile, segment.choices)).encode())
    kept = folder / BUILT_HERE / f"{key.hexdigest()[:16]}.engine"
    if kept.is_file():
        return kept.read_bytes()
    with trt.errors() as logged:
        network = TensorRTNetwork(trt, lambda parser: parser.parse(graph), dla)
        built = network.build(segment.profile, segment.choices) if network.is_parsed else None
    if built is None:
        raise MachineError(
            f"{trt.title} cannot build this export's graph. Run it with --cpu. It says: {' '.join(logged)[:400]}"
        )
    engine, partial = bytes(built), kept.with_suffix(f".{os.getpid()}.partial")
    with contextlib.suppress(OSError):
        kept.parent.mkdir(exist_ok=True)
        try:
            partial.write_bytes(engine)
            partial.replace(kept)
        finally:
            partial.unlink(missing_ok=True)
    return engine


def _add_profiles(
    builder: Any,
    network: Any,
    config: Any,
    inputs: Sequence[TensorSpec],
    is_rtx: bool,
    fixed_shapes: Sequence[Sequence[TensorSpec]],
) -> None:
    tensors = map(network.get_input, range(network.num_inputs))
    free = {tensor.name for tensor in tensors if -1 in tuple(tensor.shape)}
    if not free:
        return
    shapes = {spec.name: spec.shape for spec in inputs if spec.name in free and spec.shape and None not in spec.shape}
    profiles: list[dict[str, tuple[Any, ...]]] = [
        {
            name: (batch or shape[0], *shape[1:]) if isinstance(shape[0], SizeRange) else shape
            for name, shape in shapes.items()
        }
        for batch in (profile_batches([spec for spec in inputs if spec.name in shapes]) if is_rtx else [None])
    ]
    further: Iterator[dict[str, tuple[Any, ...]]] = (
        {spec.name: spec.opt_shape for spec in fixed if spec.name in shapes} for fixed in fixed_shapes
    )
    for given in [*profiles, *(fixed for fixed in further if fixed not in profiles)]:
        profile = builder.create_optimization_profile()
        for name, shape in given.items():
            sizes = [(s.min, s.opt, s.max) if isinstance(s, SizeRange) else (s, s, s) for s in shape]
            profile.set_shape(name, *zip(*sizes, strict=True))
        config.add_optimization_profile(profile)


def profile_batches(inputs: Sequence[TensorSpec]) -> list[int | None]:
    """One for each profile, with None for the whole range.

    TensorRT-RTX runs ResNet50 twice as slowly in a profile that has a range, so the usual batch and the largest get
    fixed ones, as does half of a large one. They share the weights.
    """
    shapes = [spec.shape for spec in inputs if spec.shape]
    firsts = {shape[0] for shape in shapes if isinstance(shape[0], SizeRange)}
    if len(firsts) != 1 or any(isinstance(size, SizeRange) for shape in shapes for size in shape[1:]):
        return [None]
    (batch,) = firsts
    row_bytes = sum(math.prod(spec.opt_shape[1:]) * spec.numpy_dtype.itemsize for spec in inputs)
    is_halved = batch.max * row_bytes >= HALVED_BYTES and batch.max % 2 == 0 and batch.max // 2 >= max(batch.min, 4)
    fixed = dict.fromkeys((batch.opt, batch.max, *[batch.max // 2] * is_halved))
    # Other programs take the first profile, and by default give it one sample.
    return [*fixed, None] if batch.opt == 1 else [None, *fixed]
