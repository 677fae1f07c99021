"""Times a PyTorch model on the GPU as one who wants speed would run it. Only PyTorch's process imports this."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from trtstudio.core.results import Timing
from trtstudio.measure.timing import time_call
from trtstudio.readers.pytorch.child.loading import words_of
from trtstudio.readers.pytorch.child.runner import PyTorchRunner
from trtstudio.runtime.errors import CpuRunFailed
from trtstudio.runtime.spec import Arrays, ImagePreprocessing

log = logging.getLogger(__name__)
_WARM_UP_RUNS = 3  # cuDNN chooses its kernels in the first, and TorchScript optimises in the next two


@dataclass(frozen=True)
class _Way:
    half: bool = False  # its weights and inputs
    autocast: bool = False
    channels_last: bool = False
    graph: bool = False

    @property
    def method(self) -> str:
        used = {"autocast": self.autocast, "channels last": self.channels_last, "a CUDA graph": self.graph}
        return " and ".join(name for name, is_used in used.items() if is_used)


def time_on_gpu(
    runner: PyTorchRunner, sample: Arrays, image: ImagePreprocessing | None, batch: int, gpu: int
) -> list[Timing]:
    """As the model is, and then at its fastest. With `image`, the sample holds plain pixels, as the engine's does."""
    runner.move_to_gpu(gpu)
    if not runner.gpu_use():
        return []
    try:
        torch.cuda.set_device(gpu)
        peer = _Peer(runner, sample, image, batch, torch.device("cuda", gpu))
        plain = peer.time(_Way())
    except Exception as error:  # the model's own code may raise anything
        raise CpuRunFailed("PyTorch cannot run the model on the GPU", words_of(error)) from error
    fastest = min([plain, *_faster_ways(peer)], key=lambda timing: timing.median_ms)
    return list(dict.fromkeys((plain, fastest)))


def _faster_ways(peer: _Peer) -> Iterator[Timing]:
    best = _Way()
    for way in (_Way(half=True), _Way(autocast=True)):
        if timing := peer.time_if_it_runs(way):
            yield timing
            best = way
            break
    ways = [best]
    if peer.has_convolutions and (timing := peer.time_if_it_runs(replace(best, channels_last=True))):
        yield timing
        ways.append(replace(best, channels_last=True))
    for way in ways:  # last, since a capture that fails leaves the GPU's state in doubt
        if not (timing := peer.time_if_it_runs(replace(way, graph=True))):
            return
        yield timing


class _Peer:
    """It copies what the engine does: from the user's arrays through pinned memory, and FP32 answers back."""

    def __init__(
        self, runner: PyTorchRunner, sample: Arrays, image: ImagePreprocessing | None, batch: int, device: Any
    ) -> None:
        self._runner, self._image, self._batch, self._device = runner, image, batch, device
        self._given = {name: torch.tensor(array) for name, array in sample.items()}
        self._pinned = {name: tensor.pin_memory() for name, tensor in self._given.items()}
        self._inputs = {name: tensor.to(device) for name, tensor in self._given.items()}
        self._kernels = [weight for weight in runner.module.parameters() if weight.ndim == 4]
        self._finite: set[str] | None = None  # the outputs that are so in FP32
        if image:
            deviation = np.array(image.deviation)
            self._factor, self._offset = (
                torch.tensor(values, dtype=torch.float32, device=device)
                for values in (image.scale / deviation, -np.array(image.mean) / deviation)
            )

    @property
    def has_convolutions(self) -> bool:
        return bool(self._kernels)

    def time_if_it_runs(self, way: _Way) -> Timing | None:
        try:
            return self.time(way)
        except Exception as error:
            log.info("PyTorch does not run the model as %s: %s", way, error)
            return None

    def time(self, way: _Way) -> Timing:
        if self._finite is not None:
            self._runner.module.to(torch.float16 if way.half else torch.float32)
            layout = torch.channels_last if way.channels_last else torch.contiguous_format
            for kernel in self._kernels:
                kernel.data = kernel.data.contiguous(memory_format=layout)
        torch.cuda.reset_peak_memory_stats()
        outputs, graph = self._warmed_up(way), torch.cuda.CUDAGraph() if way.graph else None
        finite = {name for name, tensor in outputs.items() if tensor.isfinite().all()}
        self._finite = finite if self._finite is None else self._finite
        if self._finite - finite:
            raise OverflowError("its answers are not finite")
        answers = {name: torch.empty(it.shape, dtype=it.dtype, pin_memory=True) for name, it in outputs.items()}
        if graph is not None:
            with torch.cuda.graph(graph):
                outputs = self._forward(way)

        def call() -> None:
            for name, tensor in self._given.items():
                self._inputs[name].copy_(self._pinned[name].copy_(tensor), non_blocking=True)
            if graph is not None:
                graph.replay()
            for name, tensor in (self._forward(way) if graph is None else outputs).items():
                answers[name].copy_(tensor, non_blocking=True)
            torch.cuda.current_stream().synchronize()

        latency = asdict(time_call(call))
        return Timing(
            self._runner.title,
            torch.cuda.get_device_name(self._device),
            "fp16" if way.half or way.autocast else "fp32",
            self._batch,
            copies=True,
            memory_bytes=torch.cuda.max_memory_allocated(),
            method=way.method,
            **latency,
        )

    def _warmed_up(self, way: _Way) -> dict[str, Any]:
        """What is to be captured must first have run on a stream other than the default one."""
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()) if way.graph else contextlib.nullcontext():
            for _ in range(_WARM_UP_RUNS):
                outputs = self._forward(way)
        torch.cuda.synchronize()
        return outputs

    def _forward(self, way: _Way) -> dict[str, Any]:
        inputs = dict(self._inputs)
        if image := self._image:
            pixels = inputs[image.input].flip(-1) if image.bgr else inputs[image.input]
            values = torch.addcmul(self._offset, pixels.float(), self._factor)
            values = values.permute(0, 3, 1, 2) if image.channels_first else values
            inputs[image.input] = values if way.channels_last else values.contiguous()
        if way.half:
            inputs = {name: it.half() if it.is_floating_point() else it for name, it in inputs.items()}
        cast = torch.autocast("cuda", torch.float16, cache_enabled=False) if way.autocast else contextlib.nullcontext()
        with torch.no_grad(), cast:
            outputs = self._runner.forward(inputs)
        return {name: it.float() if it.is_floating_point() else it for name, it in outputs.items()}
