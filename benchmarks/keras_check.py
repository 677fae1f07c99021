"""`trtstudio check` against `python -m tf2onnx.convert` on the same H5 files: python benchmarks/keras_check.py FILE...

keras_models.py writes such files. The two commands take turns, and the target is a quarter of tf2onnx's time.
Processor time is shown too, since it depends less on what else the computer is doing. Where Python may not write
bytecode, first run `python -m compileall trtstudio`: an installed package has it.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = 0.25


def timed(*words: object) -> tuple[float, float]:
    """Seconds on the clock and of the processor. tf2onnx opens these files only through tf-keras."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    environment = {**os.environ, "TF_USE_LEGACY_KERAS": "1"}
    done = subprocess.run([sys.executable, "-m", *map(str, words)], capture_output=True, text=True, env=environment)
    elapsed, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(f"{words[0]} failed: {done.stderr[-2000:]}")
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, held = parser.parse_args(), True
    print("| File | check, s | tf2onnx, s | Ratio | check, processor s | tf2onnx, processor s | Ratio |")
    for file in arguments.files:
        with tempfile.TemporaryDirectory() as folder:
            peer = ("tf2onnx.convert", "--keras", file, "--output", Path(folder, "model.onnx"))
            rounds = [(*timed("trtstudio", "check", file), *timed(*peer)) for _ in range(arguments.rounds)]
        ours, our_work, theirs, their_work = map(statistics.median, zip(*rounds, strict=True))
        cells = (ours, theirs, ours / theirs, our_work, their_work, our_work / their_work)
        print(f"| {file.name} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)
        held &= ours / theirs <= TARGET
    sys.exit(not held)


if __name__ == "__main__":
    main()
