"""TensorRT-RTX's wrong answers at some sizes, which only a GPU can cause: host memory, and the graph on the CPU."""

import copy
import ctypes
from types import SimpleNamespace

import numpy as np

from trtstudio.runtime import cuda, flavours
from trtstudio.runtime.gpu import resident
from trtstudio.runtime.gpu_arrays import layout_at
from trtstudio.runtime.runners import tensorrt
from trtstudio.runtime.runners.onnxruntime import OnnxRunner
from trtstudio.runtime.spec import SizeRange


def nothing(*_):
    return None


class Stream:
    handle = 0
    wait = close = record = nothing

    def __init__(self):
        self._owned = []

    def allocate_pinned(self, size):
        self._owned.append(np.zeros(max(size, 1), np.uint8))
        return self._owned[-1][:size]

    allocate_lasting = allocate_pinned

    def allocate(self, size):
        return self.allocate_pinned(size).ctypes.data

    def upload(self, address, host):
        ctypes.memmove(address, host.ctypes.data, host.nbytes)

    def download(self, host, address):
        ctypes.memmove(host.ctypes.data, address, host.nbytes)

    def warm_up(self, launch):
        launch(0)


class Context:
    infer_shapes = set_device_memory = is_stream_capturable = nothing

    def __init__(self, engine):
        self._engine, self._addresses = engine, {}
        self._shapes = dict(engine.largest)
        self.set_tensor_address = self._addresses.__setitem__

    def set_input_shape(self, name, shape):
        self._shapes[name] = tuple(shape)
        return True

    def get_tensor_shape(self, name):
        return (self._shapes if name in self._shapes else self._engine.output_shapes(self._shapes))[name]

    def get_max_output_size(self, name):
        return self._engine.at_largest[name].nbytes

    def execute_async_v3(self, _):
        engine = self._engine
        inputs = {
            name: layout_at(self._addresses[name], shape, engine.types[name].str, None)
            for name, shape in self._shapes.items()
        }
        for name, array in engine.graph.run(inputs).items():
            Stream().upload(self._addresses[name], np.asarray(-array) if engine.errs(inputs) else array)
        return True


class Engine:
    num_optimization_profiles = 1

    def __init__(self, api, graph, profile, errs):
        self.graph, self.errs, self._api, self._known = OnnxRunner(graph), errs, api, {}
        self.largest = {
            spec.name: tuple(size.max if isinstance(size, SizeRange) else size for size in spec.shape)
            for spec in profile
        }
        self.types = {spec.name: spec.numpy_dtype for spec in profile}
        self.at_largest = self._blank_run(self.largest)
        self.types |= {name: array.dtype for name, array in self.at_largest.items()}
        self.num_io_tensors, self.get_tensor_name = len(self.types), list(self.types).__getitem__
        self.get_tensor_dtype, self.get_tensor_shape = self.types.get, self.largest.get

    def _blank_run(self, shapes):
        return self.graph.run({name: np.zeros(shape, self.types[name]) for name, shape in shapes.items()})

    def output_shapes(self, shapes):
        if (key := tuple(shapes.values())) not in self._known:
            self._known[key] = {name: array.shape for name, array in self._blank_run(shapes).items()}
        return self._known[key]

    def get_tensor_mode(self, name):
        return self._api.TensorIOMode.INPUT if name in self.largest else self._api.TensorIOMode.OUTPUT

    def get_device_memory_size_for_profile_v2(self, _):
        return 0

    def create_execution_context(self, _):
        return Context(self)


def install(monkeypatch, errs):
    """`errs` is given each batch's inputs, and says whether its outputs come out negated."""
    gpu = SimpleNamespace(name="Stand-in", capability=(8, 6), library="cuda-bindings", records_graphs=True)
    vars(gpu).update(activate=nothing, free_bytes=lambda: 1 << 40, stream=Stream)
    real, open_segment, opening = flavours.load("rtx"), tensorrt.open_segment, []
    runtime = SimpleNamespace(deserialize_cuda_engine=lambda _: Engine(real.api, *opening.pop(), errs))
    trt = copy.copy(real)
    trt.api = SimpleNamespace(**vars(real.api) | {"Runtime": lambda _: runtime, "nptype": np.dtype})

    def opened(folder, segment, settings):
        opening[:] = [(folder / segment.graph, segment.profile)]
        return open_segment(folder, segment, settings)

    def copied(target, source, size, *_):
        return 0, ctypes.memmove(target, source, size)

    memory = Stream()
    driver = SimpleNamespace(cuMemAlloc=lambda size: (0, memory.allocate(size)))
    vars(driver).update(dict.fromkeys(("cuMemcpy", "cuMemcpyAsync", "cuMemcpyDtoDAsync"), copied))
    vars(driver).update(dict.fromkeys(("cuCtxGetCurrent", "cuCtxGetDevice", "cuCtxSynchronize"), lambda: (0, 0)))
    monkeypatch.setattr(resident, "driver", driver)
    monkeypatch.setattr(resident, "_free", nothing)
    monkeypatch.setattr(cuda, "_open", lambda *_: gpu)
    monkeypatch.setattr(flavours, "load_for", lambda *_: trt)
    monkeypatch.setattr(flavours, "obstacle", lambda *_: "")
    monkeypatch.setattr(tensorrt, "open_segment", opened)
    monkeypatch.setattr(tensorrt.EngineRunner, "_rtx_config", lambda _: (None, None))
