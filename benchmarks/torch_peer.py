"""PyTorch at its best: FP16 with channels last, run eagerly, as a CUDA graph, and compiled inside a CUDA graph."""

import contextlib
import functools
from collections.abc import Callable

import torch
import torch_models
from turns import BATCHES, Route

Call = Callable[[], torch.Tensor]


def as_graph(call: Call) -> Call:
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        output = call()
    return lambda: (graph.replay(), output)[1]


def routes_at(module: torch.nn.Module, given: list[torch.Tensor]) -> dict[tuple[str, str], Route]:
    on_gpu, pinned = [tensor.cuda() for tensor in given], [tensor.pin_memory() for tensor in given]
    torch.cuda.synchronize()

    def forward(*tensors: torch.Tensor) -> torch.Tensor:
        return module(*(torch_models.own_input(tensor, torch.float16) for tensor in tensors)).float()

    calls = {"eager": (eager := functools.partial(forward, *on_gpu)), "CUDA graph": as_graph(eager)}
    if not isinstance(module, torch_models.Recurrent):  # torch.compile does not trace cuDNN's layers
        calls["compiled"] = as_graph(functools.partial(torch.compile(forward, dynamic=False), *on_gpu))
    answer = eager().cpu().pin_memory()

    def bare(call: Call) -> None:
        call()
        torch.cuda.synchronize()

    def direct(call: Call) -> object:
        for target, tensor in zip(on_gpu, given, strict=True):
            target.copy_(tensor, non_blocking=True)
        return call().cpu().numpy()

    def staged(call: Call) -> object:
        for target, between, tensor in zip(on_gpu, pinned, given, strict=True):
            target.copy_(between.copy_(tensor), non_blocking=True)
        return answer.copy_(call()).numpy()

    ways = (bare, direct, staged)
    return {(way.__name__, name): functools.partial(way, call) for name, call in calls.items() for way in ways}


def routes(name: str, _: contextlib.ExitStack) -> dict[tuple[object, ...], Route]:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    module = torch_models.make(name).cuda().half().to(memory_format=torch.channels_last)
    samples = {batch: [*map(torch.from_numpy, torch_models.sample(name, batch).values())] for batch in BATCHES}
    return {(name, batch, *key): route for batch in BATCHES for key, route in routes_at(module, samples[batch]).items()}
