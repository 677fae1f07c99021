"""Times a graph in ONNX Runtime's CUDA provider, whose environment has no library of ours but NumPy and ONNX."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import numpy as np

from trtstudio.core.results import EnginePrecision, Timing
from trtstudio.measure.timing import time_call
from trtstudio.runtime.errors import CpuRunFailed, MachineError
from trtstudio.runtime.runners.base import import_library
from trtstudio.runtime.spec import Arrays

_CUDA = "CUDAExecutionProvider"


def time_on_cuda(graph: Path, inputs: Arrays, batch: int, precision: EnginePrecision, gpu: int, card: str) -> Timing:
    ort = import_library("onnxruntime")
    options = ort.SessionOptions()
    options.log_severity_level = 4
    try:
        ort.preload_dlls()
        session = ort.InferenceSession(graph, options, [(_CUDA, {"device_id": gpu})])
        session.disable_fallback()
        # Where CUDA does not load it takes the CPU, with no more than a warning.
        if _CUDA not in session.get_providers():
            raise MachineError("Its CUDA libraries do not load on this computer.")
        feed = {value.name: inputs[value.name] for value in session.get_inputs()}
        outputs = session.run(None, feed)
        if precision == "fp16" and any(it.dtype.kind == "f" and np.isnan(it).any() for it in outputs):
            raise MachineError("The model overflows in FP16.")
        latency = asdict(time_call(lambda: session.run(None, feed)))
    except MachineError:
        raise
    except Exception as error:  # its exception types share no base
        raise CpuRunFailed("It cannot run the model", error) from error
    return Timing(f"ONNX Runtime {ort.__version__}", card, precision, batch, copies=True, **latency)
