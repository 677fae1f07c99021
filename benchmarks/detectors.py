"""Pictures to boxes, over the bare network, on the GPU: python benchmarks/detectors.py WORK CFG...

Each cfg has its .weights beside it. Its export is kept in WORK. The bare network is the same FP16 graph with the same
rewrites, as one CUDA graph with no copies, and with no picture input, decoding or suppression.
"""

import argparse
import contextlib
import functools
import subprocess
import sys
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from turns import BATCHES, STREAM_LENGTH, Route, print_row, time_cases, without_copies

from trtstudio.build.engine import build_engine
from trtstudio.core.options import InputShape, Options
from trtstudio.export.folder import read_export
from trtstudio.readers import open_model
from trtstudio.rewrite.fp16 import to_fp16
from trtstudio.rewrite.simplify import simplify
from trtstudio.rewrite.speed import for_speed
from trtstudio.runtime.model import Model
from trtstudio.runtime.runners.tensorrt import EngineRunner

SIDE, CANDIDATES = 416, 100


def bare_network(cfg: Path, batch: int) -> tuple[memoryview, dict[str, np.ndarray]]:
    shape = (batch, 3, SIDE, SIDE)
    options = Options(inputs=(InputShape.parse("x".join(map(str, shape))),), raw=True)
    lowered = open_model([cfg]).lower(options)
    simplify(lowered.model)
    for_speed(half := to_fp16(lowered.model))
    return build_engine(half), {lowered.inputs[0].name: np.random.default_rng(0).random(shape, np.float32)}


def routes(work: Path, cfg: Path, stack: contextlib.ExitStack) -> dict[Any, Route]:
    if not (folder := work / cfg.stem).exists():
        flags = ["--input", f"1:1:32x3x{SIDE}x{SIDE}", "--score-threshold", "0.5", "-o", folder]
        flags += ["--precision", "fp16", "--no-timing"]
        subprocess.run([sys.executable, "-m", "trtstudio", "convert", cfg, *flags], check=True, stdout=sys.stderr)
    model, found = stack.enter_context(Model(folder)), {}
    picture = np.random.default_rng(0).integers(0, 256, (1, SIDE, SIDE, 3), np.uint8)
    for batch in BATCHES:
        sample = {model.export_spec.inputs[0].name: picture.repeat(batch, 0)}
        # Seeded weights detect nothing real, so the threshold is set to leave some boxes.
        threshold = float(np.sort(model.run(sample)["candidates"][0, :, 4:], axis=None)[-CANDIDATES - 1])
        stream = functools.partial(model.detect_each, [sample] * STREAM_LENGTH, threshold)
        engine, floats = bare_network(cfg, batch)
        found |= {
            (cfg.stem, batch, "bare"): without_copies(stack.enter_context(EngineRunner(engine, model.gpu)), floats),
            (cfg.stem, batch, "engine"): without_copies(model.engine, sample),
            (cfg.stem, batch, "call"): functools.partial(model.detect, sample, threshold),
            (cfg.stem, batch, "stream"): lambda stream=stream: deque(stream(), maxlen=0),
        }
    return found


def report(ms: dict[Any, float], work: Path, name: str) -> None:
    results = read_export(work / name).manifest.results
    for batch in BATCHES:
        times = [ms[name, batch, route] for route in ("bare", "engine", "call", "stream")]
        times[-1] /= STREAM_LENGTH
        figures = [*(f"{time:.3f}" for time in times), *(f"{time / times[0]:.2f}" for time in times[2:])]
        print_row(name, batch, *figures, f"{results.engine.precision}, {results.verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("cfgs", type=Path, nargs="+")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    ms = time_cases([functools.partial(routes, arguments.work, cfg) for cfg in arguments.cfgs])
    print_row(
        "Model | Batch | Bare network, ms | Whole engine | One call | Streaming | One call / bare | Streaming / bare "
        "| Comparison"
    )
    for cfg in arguments.cfgs:
        report(ms, arguments.work, cfg.stem)


if __name__ == "__main__":
    main()
