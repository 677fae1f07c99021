"""Runs one TensorRT engine."""

from __future__ import annotations

import collections
import contextlib
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import flavours
from ..building import engine_for_here
from ..copying import OutputLender
from ..cuda import GPU_FULL, Gpu
from ..errors import EngineDoesNotCompile, EngineDoesNotLoad, MachineError, OutOfGpuMemory, UserError
from ..execution_slot import ExecutionSlot, IOBinding
from ..flavours import Flavour
from ..kernel_order import kernels_overlap, separate_layers
from ..manifest import segment_file
from ..spec import Array, Arrays, Segment
from . import onnxruntime
from .base import Runner, RunnerSettings
from .size_check import SizeCheck

# Two slots share the GPU and so end together, which leaves it idle while the host fills the next.
SLOTS = 3


class EngineRunner(Runner):
    """Holds GPU memory until it is closed. With a path, TensorRT-RTX's compiled kernels are kept beside the engine."""

    title = "TensorRT"
    gpu: Gpu
    size_check: SizeCheck | None = None

    def __init__(
        self, engine: Path | bytes | memoryview, gpu: Gpu, flavour: Flavour = "rtx", memory_limit: int | None = None
    ) -> None:
        self.gpu = gpu
        self.trt = trt = flavours.load_for(flavour, gpu)
        self._reserved_bytes = 0  # weights, contexts and buffers
        self._memory_limit = memory_limit
        self._slots: list[ExecutionSlot] = []
        self._pools: dict[int, list[ExecutionSlot]] = collections.defaultdict(list)  # by profile
        self._in_flight: set[ExecutionSlot] = set()  # those of any stream, which the user may leave waiting
        self._is_full = False
        self._cache_file = engine.with_suffix(".kernels") if isinstance(engine, Path) else None
        self._cached = b""
        plan = engine.read_bytes() if isinstance(engine, Path) else engine
        gpu.activate()
        self._reserve(len(plan))
        self._runtime = trt.api.Runtime(trt.logger)
        with trt.errors() as logged:
            self.engine = self._runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            raise self._load_failure(logged, EngineDoesNotLoad)
        self._overlaps = kernels_overlap(trt, gpu)
        self._rtx_records = flavour == "rtx" and not (gpu.records_graphs or self._overlaps)
        self._config: Any = None
        self._cache: Any = None
        if flavour == "rtx":
            self._config, self._cache = self._rtx_config()
        try:
            self.slot = self._first_slot(self._read_profiles())
            self._finished = [self.slot]
            self._lender = OutputLender(self.slot.stream.allocate_lasting)
        except BaseException:
            self.close()
            raise

    @property
    def gpu_bytes(self) -> int:
        return self._reserved_bytes

    @property
    def cpu_stood_in(self) -> bool:
        return bool(self.size_check and self.size_check.has_stood_in)

    def run(self, inputs: Arrays, borrow: bool = False) -> Arrays:
        """With `borrow`, the outputs are not copied, and hold only until the next batch is asked for."""
        if self._fixed_profiles or self._in_flight:
            self.slot = self._first_slot(self.profile_for(inputs))
        self._start(self.slot, inputs, borrow)
        return self._checked(self.slot, borrow)

    def finish(self, slot: ExecutionSlot, borrow: bool) -> Arrays:
        """Its outputs, which are then those that `fetch` adds to."""
        self._require_open()
        self._in_flight.discard(slot)
        self._finished = [slot]
        return slot.finish(borrow)

    def _checked(self, slot: ExecutionSlot, borrow: bool) -> Arrays:
        outputs = self.finish(slot, borrow)
        return (self.size_check and self.size_check.correction(slot.inputs, outputs)) or outputs

    def run_in_halves(self, inputs: Arrays, borrow: bool = False) -> Arrays:
        """For rows that do not affect each other: one half is copied while the GPU works on the other."""
        rows = len(inputs[self._inputs[0]]) // 2
        halves = [{name: inputs[name][part] for name in self._inputs} for part in (slice(rows), slice(rows, None))]
        profile = self.profile_for(halves[0])
        if profile == self._ranged_profile or profile != self.profile_for(halves[1]):
            return self.run(inputs, borrow)
        first = self._first_slot(profile)
        if first.is_sized_by_data or (second := self._idle_slot(profile, [first])) is None:
            return self.run(inputs, borrow)
        whole = self._lent(first.prepare(halves[0]), times=2)
        first.start(halves[0], {name: array[:rows] for name, array in whole.items()})
        second.start(halves[1], {name: array[rows:] for name, array in whole.items()})
        self._finished = [first, second]
        one, other = first.finish(borrow=True), second.finish(borrow=True)
        return {name: whole[name] if name in whole else np.concatenate([one[name], other[name]]) for name in one}

    def fetch(self, name: str, outputs: Arrays) -> Array:
        if name in outputs:  # the CPU stood in
            return outputs[name]
        parts = [slot.fetch(name) for slot in self._finished]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def stream(self, batches: Iterable[Arrays], borrow: bool = False) -> Iterator[Arrays]:
        """The outputs of each batch in turn. The next is prepared and copied while the GPU works on this one."""
        busy: list[ExecutionSlot] = []
        try:
            for inputs in batches:
                profile = self.profile_for(inputs)
                while (slot := self._idle_slot(profile, busy)) is None:
                    yield self._checked(busy.pop(0), borrow)
                self._start(slot, inputs, borrow)
                busy.append(slot)
                self._in_flight.add(slot)
            while busy:
                yield self._checked(busy.pop(0), borrow)
        finally:
            self._in_flight.difference_update(busy)
            for slot in busy if self._slots else ():
                slot.stream.wait()

    def private_slot(self, inputs: Arrays) -> ExecutionSlot:
        """A further slot for inputs like these, which `run` and `stream` leave alone."""
        return self._add_slot(self.profile_for(inputs))

    def profiling_slot(self, inputs: Arrays) -> ExecutionSlot:
        """A slot whose layers run one by one, which they do not inside TensorRT-RTX's own CUDA graph."""
        if not self._rtx_records:
            return self._first_slot(self.profile_for(inputs))
        self._config.cuda_graph_strategy = self.trt.api.CudaGraphStrategy.DISABLED
        self._memory_limit = None  # the limit is for running the model, which needs no such slot
        return self.private_slot(inputs)

    def close(self) -> None:
        if self._slots:
            self._save_kernels()
        while self._slots:
            slot = self._slots.pop()
            slot.stream.close()
            slot.context = None
        self._pools.clear()
        self._config = self._cache = self.size_check = None
        self.engine = None

    def profile_for(self, inputs: Arrays) -> int:
        return self._fixed_profiles.get(tuple(inputs[name].shape for name in self._inputs), self._ranged_profile)

    def _require_open(self) -> None:
        if self.engine is None:
            raise UserError("This model has been closed. Read its stream to the end before you close it.")

    def _start(self, slot: ExecutionSlot, inputs: Arrays, borrow: bool) -> None:
        large = slot.prepare(inputs)
        slot.start(inputs, self._lent(large) if large and not borrow else None)

    def _lent(self, outputs: Arrays, times: int = 1) -> Arrays:
        lent = {
            name: self._lender.lend(name, (times * len(like), *like.shape[1:]), like.dtype)
            for name, like in outputs.items()
        }
        return {name: array for name, array in lent.items() if array is not None}

    def _read_profiles(self) -> int:
        """Of several profiles, all but one have fixed shapes. Returns the one for the usual shapes."""
        engine, is_input = self.engine, self.trt.api.TensorIOMode.INPUT
        self._names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._inputs = [name for name in self._names if engine.get_tensor_mode(name) == is_input]
        self._fixed_profiles: dict[tuple[tuple[int, ...], ...], int] = {}
        self._ranged_profile, usual = 0, None
        for profile in range(engine.num_optimization_profiles) if engine.num_optimization_profiles > 1 else ():
            ranges = (map(tuple, engine.get_tensor_profile_shape(name, profile)) for name in self._inputs)
            least, opt, most = zip(*ranges, strict=True)
            if least == most:
                self._fixed_profiles[least] = profile
            else:
                self._ranged_profile, usual = profile, opt
        return self._fixed_profiles.get(usual or (), self._ranged_profile)

    def _first_slot(self, profile: int) -> ExecutionSlot:
        pool = self._pools[profile]
        for slot in pool:
            if slot not in self._in_flight:
                return slot
        pool.append(self._add_slot(profile))
        return pool[-1]

    def _idle_slot(self, profile: int, busy: list[ExecutionSlot]) -> ExecutionSlot | None:
        """None where one of `busy` has to finish first."""
        pool, taken = self._pools[profile], self._in_flight.union(busy)
        if len(busy) >= SLOTS:
            return None
        if not (busy and pool):
            return self._first_slot(profile)
        if not self._is_full and taken.issuperset(pool):
            try:
                pool.append(self._add_slot(profile))
            except OutOfGpuMemory:  # fewer slots give the same answers, only later
                self._is_full = True
        return next((slot for slot in pool if slot not in taken), None)

    def _reserve(self, size: int) -> None:
        needed = self._reserved_bytes + size
        if self._memory_limit is not None and needed > self._memory_limit:
            raise OutOfGpuMemory(
                f"The engine needs at least {needed / 2**20:,.1f} MB of GPU memory, and the limit is "
                f"{self._memory_limit / 2**20:,.1f} MB. Raise the limit, or use a smaller batch or input size."
            )
        if size > self.gpu.free_bytes():
            raise OutOfGpuMemory(GPU_FULL)
        self._reserved_bytes = needed

    def _add_slot(self, profile: int) -> ExecutionSlot:
        self._require_open()
        trt, engine = self.trt, self.engine
        with trt.errors() as logged:
            if self._config:
                context = engine.create_execution_context(self._config)
            else:
                context = engine.create_execution_context(trt.api.ExecutionContextAllocationStrategy.USER_MANAGED)
        if context is None:
            raise self._load_failure(logged, EngineDoesNotCompile)
        if self._overlaps:
            separate_layers(trt, context)
        stream = self.gpu.stream()
        try:
            if profile:
                with trt.errors() as logged:
                    if not context.set_optimization_profile_async(profile, stream.handle):
                        raise self._load_failure(logged, EngineDoesNotCompile)
            bindings = self._bindings(context, profile)
            scratch = engine.get_device_memory_size_for_profile_v2(profile)
            self._reserve(scratch + sum(binding.max_bytes for binding in bindings))
            context.set_device_memory(stream.allocate(scratch), scratch)
            self._slots.append(ExecutionSlot(trt, context, stream, bindings))
        except BaseException:
            stream.close()
            raise
        return self._slots[-1]

    def _bindings(self, context: Any, profile: int) -> list[IOBinding]:
        api, engine, names, inputs = self.trt.api, self.engine, self._names, self._inputs
        for name in inputs:
            if -1 in tuple(engine.get_tensor_shape(name)):
                context.set_input_shape(name, engine.get_tensor_profile_shape(name, profile)[2])
        bindings = []
        for name in names:
            dtype, shape = np.dtype(api.nptype(engine.get_tensor_dtype(name))), tuple(context.get_tensor_shape(name))
            size = math.prod(shape) * dtype.itemsize if name in inputs else context.get_max_output_size(name)
            bindings.append(IOBinding(name, dtype, name in inputs, size, sized_by_data=-1 in shape))
        return bindings

    def _rtx_config(self) -> tuple[Any, Any]:
        api = self.trt.api
        config = self.engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(api.ExecutionContextAllocationStrategy.USER_MANAGED)
        # Otherwise a CUDA graph would keep the slow general kernels that stand in while the right ones compile.
        config.dynamic_shapes_kernel_specialization_strategy = api.DynamicShapesKernelSpecializationStrategy.EAGER
        if self._rtx_records:
            config.cuda_graph_strategy = api.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        cache = config.create_runtime_cache()
        if self._cache_file and self._cache_file.is_file():
            self._cached = self._cache_file.read_bytes()
            with self.trt.errors():  # TensorRT ignores kernels from another GPU or version
                cache.deserialize(self._cached)
        config.set_runtime_cache(cache)
        return config, cache

    def _save_kernels(self) -> None:
        if self._cache and self._cache_file and len(kernels := bytes(self._cache.serialize())) != len(self._cached):
            partial = self._cache_file.with_suffix(f".{os.getpid()}.partial")
            with contextlib.suppress(OSError):  # a read-only export only starts more slowly
                try:
                    partial.write_bytes(kernels)
                    partial.replace(self._cache_file)
                finally:
                    partial.unlink(missing_ok=True)

    def _load_failure(self, logged: list[str], kind: type[EngineDoesNotLoad]) -> MachineError:
        words = " ".join(dict.fromkeys(logged))
        if "outofmemory" in words.lower().replace(" ", "").replace("_", ""):
            return OutOfGpuMemory(GPU_FULL)
        return kind(f"{self.trt.title} does not load this engine on the {self.gpu.name}. It says: {words}")


def open_segment(folder: Path, segment: Segment, settings: RunnerSettings) -> Runner:
    """With no GPU, its graph stands in for the engine."""
    if settings.gpu is None or segment.engine is None:
        return onnxruntime.open_segment(folder, segment, settings)
    if settings.builds_here:
        engine = engine_for_here(
            folder, segment, flavours.load_for("classic", settings.gpu), settings.gpu, settings.dla
        )
        return EngineRunner(engine, settings.gpu, "classic", settings.memory_limit)
    return EngineRunner(segment_file(folder, segment.engine), settings.gpu, settings.flavour, settings.memory_limit)
