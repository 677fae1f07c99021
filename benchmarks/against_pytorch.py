"""Our exports against PyTorch at its best, on one GPU: python benchmarks/against_pytorch.py WORK [NAME...]

Each model of torch_models.py is converted by the command line, and its export is kept in WORK. The peer is the fastest
route of torch_peer.py. From NumPy to NumPy, it also gets the faster of copying directly and through pinned memory.
"""

import argparse
import contextlib
import functools
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_models
import torch_peer
from turns import BATCHES, Route, print_row, time_cases, without_copies

from trtstudio.export.folder import read_export
from trtstudio.runtime.model import Model


def convert(work: Path, name: str) -> None:
    torch.save(torch_models.make(name).state_dict(), weights := work / f"{name}.pth")
    code = work / f"{name.replace('-', '_')}_model.py"
    code.write_text(f"{Path(torch_models.__file__).read_text()}\n\nmodel = make({name!r})\n")
    np.savez(samples := work / f"{name}.npz", **torch_models.sample(name, 4))
    flags = ["--custom-code", code, "--precision", "fp16", "--no-timing", "-o", work / name]
    for own, array in torch_models.sample(name, 1).items():
        shape = array.transpose(0, 3, 1, 2).shape if array.dtype == np.uint8 else array.shape
        flags += ["--input", f"{own}=" * (name == "bert-base") + "x".join(map(str, ("1:1:32", *shape[1:])))]
    flags += ["--preset", "0-1"] if name in torch_models.PICTURE_SIDES else ["--samples", samples]
    subprocess.run([sys.executable, "-m", "trtstudio", "convert", weights, *flags], check=True, stdout=sys.stderr)


def routes(work: Path, name: str, stack: contextlib.ExitStack) -> dict[Any, Route]:
    if not (work / name).exists():
        convert(work, name)
    model, found = stack.enter_context(Model(work / name)), {}
    inputs = [spec.name for spec in model.export_spec.inputs]
    for batch in BATCHES:
        sample = dict(zip(inputs, torch_models.sample(name, batch).values(), strict=True))
        found[name, batch, "bare", "ours"] = without_copies(model.engine, sample)
        found[name, batch, "direct", "ours"] = functools.partial(model.run, sample)
    return found


def cases(work: Path, names: Sequence[str]) -> list[Any]:
    sides = (functools.partial(routes, work), torch_peer.routes)
    return [functools.partial(side, name) for name in names for side in sides]


def report(ms: dict[Any, float], work: Path, name: str) -> None:
    results = read_export(work / name).manifest.results
    for batch in BATCHES:
        cells = []
        for ways in (("bare",), ("direct", "staged")):
            peers = [key for key in ms if key[:2] == (name, batch) and key[2] in ways and key[3] != "ours"]
            ours, best = ms[name, batch, ways[0], "ours"], min(peers, key=ms.get)
            cells += [f"{ours:.3f}", f"{ms[best]:.3f} ({best[3]})", f"{ms[best] / ours:.2f}"]
        one_call = ms[name, batch, "direct", "ours"] / ms[name, batch, "bare", "ours"]
        proof = f"{results.engine.precision}, {results.verdict}, {results.engine.comparison.error:.1e}"
        print_row(name, batch, *cells, f"{one_call:.2f}", proof)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*", default=torch_models.NAMES)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    ms = time_cases(cases(arguments.work, arguments.names))
    print_row(
        "Model | Batch | No copies: ours, ms | PyTorch | Speed-up | NumPy to NumPy: ours | PyTorch | Speed-up "
        "| One call / bare | Comparison"
    )
    for name in arguments.names:
        report(ms, arguments.work, name)


if __name__ == "__main__":
    main()
