"""Suppression inside the engine against on the host, picture to final boxes: python benchmarks/suppression.py MODELS

MODELS is the folder that speed.py takes, and its exports are shared. The host's side is the same export, built again
without its output `boxes`.
"""

import argparse
import itertools
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from speed import STREAM_LENGTH, alternate, convert

from trtstudio.build.engine import build_engine
from trtstudio.export.folder import read_reference
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.detections import final_boxes
from trtstudio.runtime.engine import EngineRunner
from trtstudio.runtime.model import read_interface


def without_suppression(folder: Path) -> memoryview:
    model = onnx.load(folder / "model.onnx")
    model.graph.output.remove(next(value for value in model.graph.output if value.name == "boxes"))
    return build_engine(model)


def measure(folder: Path, batch: int, passing: int) -> bool:
    # Every picture of a batch is the same one, so that each has as many scores above the threshold.
    sample = {name: array[[0] * batch] for name, array in read_reference(folder)[0][0].items()}
    gpu = open_gpu()
    with EngineRunner(folder / "model.engine", gpu) as engine, EngineRunner(without_suppression(folder), gpu) as host:
        outputs = {name: array.copy() for name, array in engine.run(sample).items()}
        threshold = float(outputs["boxes"][0, passing, 4])
        detector = replace(read_interface(folder).detector, score_threshold=threshold)
        # Two builds of one FP16 network round differently, so the boxes are compared on the same candidates.
        ours, theirs = (final_boxes(outputs if own else _candidates(outputs), detector)[0] for own in (True, False))
        same = ours.shape == theirs.shape and np.allclose(sorted(ours.tolist()), sorted(theirs.tolist()), atol=1e-5)
        settled = not (outputs["boxes"][0, :passing, 6] == 0.5).any()
        routes, many = {}, [sample] * STREAM_LENGTH
        for name, runner in (("host", host), ("engine", engine)):
            routes[name] = lambda runner=runner: final_boxes(runner.run(sample), detector)
            routes[f"{name} stream"] = lambda runner=runner: [final_boxes(run, detector) for run in runner.stream(many)]
        ms = alternate(routes)
    cells = [folder.name, str(passing), str(len(ours)), "yes" if same else "NO", "yes" if settled else "no"]
    for way, count in (("", 1), (" stream", STREAM_LENGTH)):
        on_host, in_engine = ms[f"host{way}"] / count, ms[f"engine{way}"] / count
        cells += [f"{on_host:.3f}", f"{in_engine:.3f}", f"{in_engine / on_host:.2f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return same


def _candidates(outputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array for name, array in outputs.items() if name != "boxes"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=["yolov4-tiny", "yolov4"])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--passing", type=int, nargs="+", default=[100], help="scores above the threshold, under 256")
    arguments = parser.parse_args()
    print(
        "| Model and batch | Scores passing | Boxes kept | Same boxes | Settled in the engine | Host, ms | Engine, ms "
        "| Engine / host | Streaming: host | Engine | Engine / host |"
    )
    cases = itertools.product(arguments.names, arguments.batches, arguments.passing)
    agreed = [measure(convert(arguments.models, name, batch), batch, passing) for name, batch, passing in cases]
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
