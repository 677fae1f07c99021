"""Makes each of TensorRT-RTX's layers wait for the one before it.

From Hopper on, a kernel may start before the last has ended (programmatic dependent launch). A convolution or product
with a fused Add or Mul then reads that operand too early, in some runs or in all. TensorRT-RTX has no switch to turn
this off, but a profiler does: it puts events between the layers.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_size_t, c_void_p
from typing import Any

from . import holding_gil
from .cuda import Gpu, gpu_error
from .flavours import TensorRT

_FIRST_TO_OVERLAP = (9, 0)
_EVENT_RECORD = 7  # a CUgraphNodeType


def kernels_overlap(trt: TensorRT, gpu: Gpu) -> bool:
    return trt.flavour == "rtx" and gpu.capability >= _FIRST_TO_OVERLAP


def separate_layers(trt: TensorRT, context: Any) -> None:
    """It has no effect inside TensorRT-RTX's own CUDA graph."""

    class Unread(trt.api.IProfiler):  # type: ignore[name-defined]
        def report_layer_time(self, name: str, milliseconds: float) -> None:
            """Never asked for."""

    context.profiler = Unread()
    context.enqueue_emits_profile = False  # which would wait for the GPU


def drop_events(graph: int) -> None:
    """They slow a CUDA graph down. Plain dependencies in their place keep the order as well."""
    # The driver's own library, since cuda-bindings 12 and 13 differ in these calls.
    driver, kind = holding_gil.library("libcuda.so.1", "nvcuda.dll"), ctypes.c_int()
    for node in _nodes(driver.cuGraphGetNodes, c_void_p(graph)):
        if driver.cuGraphNodeGetType(node, byref(kind)) or kind.value != _EVENT_RECORD:
            continue
        before = _nodes(driver.cuGraphNodeGetDependencies, node)
        after = _nodes(driver.cuGraphNodeGetDependentNodes, node)
        pairs = ((byref(first), byref(second)) for first in before for second in after)
        if not any(driver.cuGraphAddDependencies(c_void_p(graph), *pair, c_size_t(1)) for pair in pairs):
            driver.cuGraphDestroyNode(node)


def _nodes(query: Any, owner: c_void_p) -> list[c_void_p]:
    count = c_size_t()
    status = query(owner, None, byref(count))
    nodes = (c_void_p * count.value)()
    if status or (count.value and (status := query(owner, nodes, byref(count)))):
        raise gpu_error(f"status {status} from a CUDA graph", out_of_memory=False)
    return [c_void_p(node) for node in nodes]
