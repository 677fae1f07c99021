"""Parses an ONNX graph and builds its engine."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from trtstudio.build import turing
from trtstudio.build.bf16 import with_bf16_layers
from trtstudio.build.monitor import progress_monitor
from trtstudio.build.targets import BuildSettings, apply_target
from trtstudio.runtime import flavours
from trtstudio.runtime.building import TensorRTNetwork
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.spec import BuilderChoices, TensorSpec

_USUAL = BuilderChoices()


@dataclass(frozen=True)
class ParserError:
    """TensorRT's own words, with the ONNX node's name where it gives one."""

    text: str
    node: str = ""


class BuildError(Exception):
    """TensorRT does not take the graph. Callers explain this to the user, on the source's nodes."""

    def __init__(self, by_parser: bool, complaints: Sequence[ParserError]) -> None:
        super().__init__(by_parser, complaints)
        self.by_parser = by_parser
        self.complaints = tuple(complaints)

    def __str__(self) -> str:
        return "\n".join(dict.fromkeys(complaint.text for complaint in self.complaints))


class ParsedNetwork:
    """A graph that the parser took. Raises BuildError otherwise."""

    def __init__(self, model: onnx.ModelProto | bytes | Path, settings: BuildSettings) -> None:
        self._settings = settings
        if settings.gpu:  # a trial's process has chosen none yet, and TensorRT would take the first
            open_gpu(settings.gpu, settings.cuda)
        self._trt = trt = flavours.load(settings.flavour)
        if settings.target == "turing":
            self._parse(turing.without_fp32_products(_own_copy(model)))
            if left := dict.fromkeys(turing.unsupported(trt.api, self._network.layers())):
                raise BuildError(True, [ParserError(*complaint) for complaint in left])
            return
        self._parse(model)
        casts = (layer for layer in self._network.layers() if layer.type == trt.api.LayerType.CAST)
        if any(cast.get_output(0).dtype == trt.api.DataType.BF16 for cast in casts):
            self._parse(with_bf16_layers(_own_copy(model)))

    def _parse(self, model: onnx.ModelProto | bytes | Path) -> None:
        trt = self._trt

        def read(parser: Any) -> Any:
            if isinstance(model, Path):  # reading it here costs a second copy in memory
                return parser.parse_from_file(str(model)) if _is_plain(model) else parser.parse(model.read_bytes())
            return parser.parse(model if isinstance(model, bytes) else model.SerializeToString())

        with trt.errors() as logged:
            self._network = TensorRTNetwork(trt, read, dla=self._settings.target == "dla")
        if not self._network.is_parsed:
            parser = self._network.parser
            errors = [parser.get_error(index) for index in range(parser.num_errors)]
            cause = "".join(f"\n{line}" for line in logged if not line.startswith("ModelImporter"))
            raise BuildError(
                True, [ParserError(e.desc() + (cause if len(errors) == 1 else ""), e.node_name()) for e in errors]
            )

    def build(
        self, inputs: Sequence[TensorSpec] = (), report_progress: bool = False, choices: BuilderChoices = _USUAL
    ) -> memoryview:
        """Build the engine. `inputs` gives the range of every size that the graph leaves free."""
        trt = self._trt

        def configure(config: Any) -> None:
            config.profiling_verbosity = trt.api.ProfilingVerbosity.DETAILED  # lets layer times lead back to nodes
            apply_target(trt, config, self._settings)
            if report_progress:
                config.progress_monitor = progress_monitor(trt)
                _return_freed_memory()

        with trt.errors() as logged:
            engine = self._network.build(inputs, choices, configure)
        if engine is None:
            raise BuildError(False, [ParserError(line) for line in logged or ["The builder gave no reason."]])
        return memoryview(engine)


def _own_copy(given: onnx.ModelProto | bytes | Path) -> onnx.ModelProto:
    if isinstance(given, Path):
        return onnx.load(given)
    return onnx.load_from_string(given if isinstance(given, bytes) else given.SerializeToString())


def _is_plain(path: Path) -> bool:
    """On Windows the parser opens no name with an accent, and none of 260 characters."""
    return str(path.absolute()).isascii() and len(str(path.absolute())) < 260


def _return_freed_memory() -> None:
    """glibc holds on to what reading the model freed, and the builder's own peak would come on top of it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def build_engine(
    model: onnx.ModelProto | bytes | Path,
    inputs: Sequence[TensorSpec] = (),
    settings: BuildSettings = BuildSettings(),  # noqa: B008
    report_progress: bool = False,
    choices: BuilderChoices = _USUAL,
) -> memoryview:
    """The engine's bytes. Raises BuildError."""
    return ParsedNetwork(model, settings).build(inputs, report_progress, choices)
