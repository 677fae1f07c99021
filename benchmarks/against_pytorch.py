"""Our exports against PyTorch at its best, on one GPU: python benchmarks/against_pytorch.py WORK [NAME...]

Each model of torch_models.py is converted by the command line, and its export is kept in WORK. PyTorch runs it in FP16,
with channels last: eagerly, as a CUDA graph, and compiled inside a CUDA graph. The fastest of those is the peer. From
NumPy to NumPy, PyTorch also gets the faster of copying directly and through pinned memory.
"""

import argparse
import contextlib
import copy
import functools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch_models
from turns import BATCHES, Route, Turns, print_table, without_copies

from trtstudio.export.folder import read_export
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import Arrays


def start_converting(work: Path, name: str, module: torch.nn.Module) -> subprocess.Popen[str]:
    torch.save(module.state_dict(), weights := work / f"{name}.pth")
    code = work / f"{name.replace('-', '_')}_model.py"
    code.write_text(f"{Path(torch_models.__file__).read_text()}\n\nmodel = make({name!r})\n")
    np.savez(samples := work / f"{name}.npz", **torch_models.sample(name, 4))
    flags = ["--custom-code", code, "--precision", "fp16", "--no-timing", "-o", work / name]
    for own, array in torch_models.sample(name, 1).items():
        shape = array.transpose(0, 3, 1, 2).shape if array.dtype == np.uint8 else array.shape
        flags += ["--input", f"{own}=" * (name == "bert-base") + "x".join(map(str, ("1:1:32", *shape[1:])))]
    flags += ["--preset", "0-1"] if name in torch_models.PICTURE_SIDES else ["--samples", samples]
    command = [sys.executable, "-m", "trtstudio", "convert", weights, *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def as_graph(call: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = call()
    return lambda: (graph.replay(), output)[1]


def peer_routes(module: torch.nn.Module, sample: Arrays) -> tuple[dict[str, Route], dict[str, Route]]:
    """With no copies, and from NumPy to NumPy."""
    given = [torch.from_numpy(array) for array in sample.values()]
    on_gpu, pinned = [tensor.cuda() for tensor in given], [tensor.pin_memory() for tensor in given]

    def forward(*tensors: torch.Tensor) -> torch.Tensor:
        return module(*(torch_models.own_input(tensor, torch.float16) for tensor in tensors)).float()

    calls = {"eager": (eager := functools.partial(forward, *on_gpu)), "CUDA graph": as_graph(eager)}
    if not isinstance(module, torch_models.Recurrent):  # torch.compile does not trace cuDNN's layers
        calls["compiled"] = as_graph(functools.partial(torch.compile(forward, dynamic=False), *on_gpu))
    answer = eager().cpu().pin_memory()

    def directly(call: Callable[[], torch.Tensor]) -> object:
        for target, tensor in zip(on_gpu, given, strict=True):
            target.copy_(tensor, non_blocking=True)
        return call().cpu().numpy()

    def through_pinned(call: Callable[[], torch.Tensor]) -> object:
        for target, staged, tensor in zip(on_gpu, pinned, given, strict=True):
            target.copy_(staged.copy_(tensor), non_blocking=True)
        return answer.copy_(call()).numpy()

    bare = {name: lambda call=call: (call(), torch.cuda.synchronize()) for name, call in calls.items()}
    del calls["eager"]  # its own graph is never slower
    ways = (directly, through_pinned)
    return bare, {f"{name} {way.__name__}": functools.partial(way, calls[name]) for name in calls for way in ways}


@torch.no_grad()
def measure(turns: Turns, stack: contextlib.ExitStack, work: Path, name: str) -> list[list[str]]:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # for the reference
    module = torch_models.make(name)
    converting = None if (work / name).exists() else start_converting(work, name, module)
    half = copy.deepcopy(module.cuda()).half().to(memory_format=torch.channels_last)
    peers = {batch: peer_routes(half, torch_models.sample(name, batch)) for batch in BATCHES}
    if converting and (log := converting.communicate()[0]) and converting.returncode:
        sys.exit(f"{name}: {log}")
    model, routes, errors = stack.enter_context(Model(work / name)), {}, {}
    names = [spec.name for spec in model.export_spec.inputs]
    for batch in BATCHES:
        sample = dict(zip(names, torch_models.sample(name, batch).values(), strict=True))
        tensors = (torch_models.own_input(torch.from_numpy(array).cuda(), torch.float32) for array in sample.values())
        wanted, (got,) = module(*tensors).cpu().numpy(), model.run(sample).values()
        errors[batch] = np.abs(got - wanted).max() / np.abs(wanted).max()
        routes[batch, "ours", "bare"] = without_copies(model.engine, sample)
        routes[batch, "ours", "host"] = functools.partial(model.run, sample)
        for kind, found in zip(("bare", "host"), peers[batch], strict=True):
            routes |= {(batch, peer, kind): route for peer, route in found.items()}
    ms, results, rows = turns.time(routes), read_export(work / name).manifest.results, []
    for batch in BATCHES:
        row = [name, str(batch)]
        for kind, found in zip(("bare", "host"), peers[batch], strict=True):
            ours, (theirs, peer) = ms[batch, "ours", kind], min((ms[batch, peer, kind], peer) for peer in found)
            row += [f"{ours:.3f}", f"{theirs:.3f} ({peer})", f"{theirs / ours:.2f}"]
        one_call = ms[batch, "ours", "host"] / ms[batch, "ours", "bare"]
        rows.append([*row, f"{one_call:.2f}", f"{results.engine.precision}, {results.verdict}, {errors[batch]:.1e}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*", default=torch_models.NAMES)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    print_table(
        "Model | Batch | No copies: ours, ms | PyTorch | Speed-up | NumPy to NumPy: ours | PyTorch | Speed-up "
        "| One call / bare | Comparison",
        measure,
        [(arguments.work, name) for name in arguments.names],
    )


if __name__ == "__main__":
    main()
