"""Engines from our reading of a Keras file against engines from tf2onnx's graph of it, on the GPU.

    python benchmarks/keras_engines.py MODELS

MODELS comes from keras_models.py. Both graphs take the same float input, get the same cast to FP16 and the same
builder, and are timed in turn with no copies. A ratio under 1 means that ours is faster.
"""

import argparse
import contextlib
import itertools
import sys
from pathlib import Path

import numpy as np
import onnx
from keras_models import WITH_TF2ONNX, pictures
from speed import BATCHES, alternate, without_copies

from trtstudio.build.engine import build_engine
from trtstudio.core.options import Options
from trtstudio.measure.compare import GPU_TOLERANCE
from trtstudio.pipeline.rewrite import rewrite
from trtstudio.readers import open_model
from trtstudio.rewrite.half import to_half
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.engine import EngineRunner

PRECISIONS = ("FP32", "FP16")
SLOWEST = 1.03


def graphs(models: Path, name: str, batch: int) -> dict[str, onnx.ModelProto]:
    options = Options(batch=batch, raw=True)
    lowered = open_model([models / f"{name}.h5"]).lower(options)
    rewrite(lowered, options)
    peer = onnx.load(models / f"{name}.tf2onnx.onnx")
    for value in (*peer.graph.input, *peer.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = batch
    return {"ours": lowered.model, "tf2onnx": peer}


def engines(models: Path, name: str, batch: int, precision: str) -> dict[str, tuple[str, memoryview]]:
    """Each with the name of its input."""
    return {
        route: (graph.graph.input[0].name, build_engine(to_half(graph) if precision == "FP16" else graph))
        for route, graph in graphs(models, name, batch).items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    models, cases = parser.parse_args().models, list(itertools.product(WITH_TF2ONNX, BATCHES, PRECISIONS))
    built = [engines(models, *case) for case in cases]
    gpu, held = open_gpu(), True
    print("| Model | Batch | Precision | Ours, ms | From tf2onnx, ms | Ours / tf2onnx | Outputs differ by |")
    for (name, batch, precision), pair in zip(cases, built, strict=True):
        with contextlib.ExitStack() as stack:
            routes, outputs = {}, []
            for route, (input_name, engine) in pair.items():
                runner, inputs = stack.enter_context(EngineRunner(engine, gpu)), {input_name: pictures(name, batch)}
                outputs += [output.copy() for output in runner.run(inputs).values()]
                routes[route] = without_copies(runner, inputs)
            ours, peer = alternate(routes).values()
        error = np.abs(outputs[0] - outputs[1]).max() / np.abs(outputs[1]).max()
        held &= ours / peer <= SLOWEST and error <= GPU_TOLERANCE
        print(
            f"| {name} | {batch} | {precision} | {ours:.3f} | {peer:.3f} | {ours / peer:.3f} | {error:.1e} |",
            flush=True,
        )
    sys.exit(not held)


if __name__ == "__main__":
    main()
