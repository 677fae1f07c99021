"""Suppression inside the engine against on the host, picture to final boxes: python benchmarks/suppression.py MODELS

MODELS is the folder that speed.py takes, and its exports are shared. With --cpu, the ONNX graphs run in place of
engines, which shows that both ways give the same boxes and times nothing.
"""

import argparse
import contextlib
import itertools
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto
from speed import STREAM_LENGTH, alternate, convert

from trtstudio.build.engine import build_engine
from trtstudio.export.folder import read_reference
from trtstudio.ir.builder import GraphBuilder, empty_model
from trtstudio.runtime.cpu import OnnxRunner
from trtstudio.runtime.detections import detect
from trtstudio.runtime.engine import EngineRunner
from trtstudio.runtime.model import Model
from trtstudio.runtime.pictures import Placement
from trtstudio.runtime.spec import Arrays, Detection, Detector, TensorSpec

# An engine has fixed sizes. It is exact while at most PAIRS scores pass, and no chain of overlaps is over ROUNDS long.
PAIRS, ROUNDS = 256, 8
PLACEMENT = Placement(0, 0, 416, 416)
Boxes = list[tuple[Detection, ...]]


def add_suppression(model: onnx.ModelProto, batch: int, detector: Detector) -> bytes:
    """Replace the outputs with `boxes`, N x PAIRS x 6: corners, score (0 for one that is suppressed) and class."""
    graph = GraphBuilder(model.graph)
    op, number, integers = graph.op, graph.constant, graph.integers

    def part(tensor: str, axis: int, start: int, stop: int) -> str:
        return op("Slice", tensor, *(integers([value]) for value in (start, stop, axis)))

    def pairwise(op_type: str, column: str, other: str = "") -> str:
        return op(op_type, column, op("Transpose", other or column, perm=[0, 2, 1]))

    def as_float(tensor: str) -> str:
        return op("Cast", tensor, to=TensorProto.FLOAT)

    rows = part("candidates", 1, 0, PAIRS)
    every_score = op("Reshape", part(rows, 2, 4, 4 + detector.classes), integers([batch, -1]))
    scores, places = (
        op("Unsqueeze", tensor, integers([2])) for tensor in graph.node("TopK", [every_score, integers([PAIRS])], 2)
    )
    row = op("Div", places, integers(detector.classes))
    classes = as_float(op("Sub", places, op("Mul", row, integers(detector.classes))))
    boxes = op("GatherND", part(rows, 2, 0, 4), row, batch_dims=1)
    centres, sides = ([part(boxes, 2, start + axis, start + axis + 1) for axis in (0, 1)] for start in (0, 2))
    lows, highs = (
        [op(sign, centre, op("Mul", side, number(0.5))) for centre, side in zip(centres, sides, strict=True)]
        for sign in ("Sub", "Add")
    )
    ends = list(zip(lows, highs, strict=True))
    shared = op("Mul", *(op("Relu", op("Sub", pairwise("Min", high), pairwise("Max", low))) for low, high in ends))
    measure = op("Div", shared, op("Sub", pairwise("Add", op("Mul", *sides)), shared))
    if detector.distance_exponent is not None:
        offsets = [pairwise("Sub", centre) for centre in centres]
        spans = [op("Sub", pairwise("Max", high), pairwise("Min", low)) for low, high in ends]
        apart, diagonal = (op("Add", *(op("Mul", side, side) for side in pair)) for pair in (offsets, spans))
        measure = op("Sub", measure, op("Pow", op("Div", apart, diagonal), number(detector.distance_exponent)))
    clashes = op("And", op("Greater", measure, number(detector.overlap_threshold)), pairwise("Equal", classes))
    beaten_by = op("Mul", as_float(clashes), number(np.tri(PAIRS, k=-1)[None]))
    kept = passing = as_float(op("Greater", scores, number(detector.score_threshold)))
    for _ in range(ROUNDS):
        kept = op("Relu", op("Sub", passing, op("MatMul", beaten_by, kept)))
    del model.graph.output[:]
    result = op("Concat", *lows, *highs, op("Mul", scores, kept), classes, axis=2)
    graph.output(result, TensorSpec("boxes", "float32", (batch, PAIRS, 6)))
    return model.SerializeToString()


def from_engine(outputs: Arrays) -> Boxes:
    scale, found = (PLACEMENT.width, PLACEMENT.height) * 2, []
    for rows in outputs["boxes"]:
        rows = rows[rows[:, 4] > 0]
        classes, corners = rows[:, 5].astype(int).tolist(), map(tuple, (rows[:, :4] * scale).tolist())
        found.append(tuple(map(Detection, classes, map(str, classes), rows[:, 4].tolist(), corners)))
    return found


def on_host(outputs: Arrays, detector: Detector) -> Boxes:
    return [detect(*rows, detector, (), PLACEMENT) for rows in zip(outputs["best"], outputs["candidates"], strict=True)]


def same(one: tuple[Detection, ...], other: tuple[Detection, ...]) -> bool:
    tables = [sorted((box.class_id, box.score, *box.box) for box in boxes) for boxes in (one, other)]
    return len(one) == len(other) and np.allclose(*tables, rtol=1e-4, atol=1e-2)


def measure(folder: Path, batch: int, passing: int, cpu: bool) -> bool:
    with contextlib.ExitStack() as stack:
        model = stack.enter_context(Model(folder, cpu=cpu))

        def runner(graph: bytes) -> OnnxRunner | EngineRunner:
            engine = build_engine(graph)
            return stack.enter_context(EngineRunner(engine, model.gpu)) if model.gpu else OnnxRunner(graph)

        # Every picture of a batch is the same one, so that each has as many scores above the threshold.
        sample = {name: array[[0] * batch] for name, array in read_reference(folder)[0][0].items()}
        outputs = model.run(sample)
        threshold = float(np.sort(outputs["candidates"][0, :, 4:], axis=None)[-passing - 1])
        detector = replace(model.interface.detector, score_threshold=threshold)
        # Two builds of one FP16 network round differently, so the boxes are compared on the same candidates.
        alone = empty_model()
        GraphBuilder(alone.graph).input(TensorSpec("candidates", "float32", outputs["candidates"].shape))
        wanted = on_host(outputs, detector)
        agrees = all(map(same, wanted, from_engine(runner(add_suppression(alone, batch, detector)).run(outputs))))
        whole = runner(add_suppression(onnx.load(folder / "model.onnx"), batch, detector))
        cells = [folder.name, str(passing), str(len(wanted[0])), "yes" if agrees else "NO"]
        if not cpu:
            many = [sample] * STREAM_LENGTH
            ms = alternate(
                {
                    "host": lambda: on_host(model.run(sample), detector),
                    "engine": lambda: from_engine(whole.run(sample)),
                    "host, streaming": lambda: [on_host(run, detector) and None for run in model.stream(many)],
                    "engine, streaming": lambda: [from_engine(run) and None for run in whole.stream(many)],
                }
            )
            for way, count in (("", 1), (", streaming", STREAM_LENGTH)):
                host, engine = ms[f"host{way}"] / count, ms[f"engine{way}"] / count
                cells += [f"{host:.3f}", f"{engine:.3f}", f"{engine / host:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
        return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=["yolov4-tiny", "yolov4"])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--passing", type=int, nargs="+", default=[100], help="scores above the threshold, a picture")
    parser.add_argument("--cpu", action="store_true")
    arguments = parser.parse_args()
    print(
        "| Model and batch | Scores passing | Boxes kept | Same boxes | Host, ms | Engine, ms | Engine / host "
        "| Streaming: host | Engine | Engine / host |"
    )
    cases = itertools.product(arguments.names, arguments.batches, arguments.passing)
    agreed = [measure(convert(arguments.models, name, n), n, passing, arguments.cpu) for name, n, passing in cases]
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
