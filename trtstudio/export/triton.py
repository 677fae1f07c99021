"""Writes an export as a model repository for Triton Inference Server.

Triton links classic TensorRT, so only a classic engine goes in as a plan. Otherwise it gets the ONNX graph, and
builds its own engine. A split model becomes one model a segment, joined by an ensemble.
"""

from __future__ import annotations

import re
import shutil
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from trtstudio.core.errors import UserError
from trtstudio.core.presets import scaling_text
from trtstudio.core.results import Export
from trtstudio.ir.builder import tensor_spec
from trtstudio.runtime.manifest import segment_file
from trtstudio.runtime.spec import SEED, ExportSpec, Segment, SizeRange, TensorSpec, has_ranges

# A protobuf message: a list is a repeated field, and a dict a nested message.
Message: TypeAlias = dict[str, Any]

_LABELS = "labels.txt"


class _Enum(str):
    """Written without quotes."""


def write_repository(export: Export, destination: Path) -> None:
    export_spec = export.manifest.export_spec
    if any(segment.runs_on == "tensorflow" for segment in export_spec.segments):
        raise UserError(
            "Part of this model runs in TensorFlow, for which Triton no longer has a back end. "
            "Cut the graph so that TensorRT takes all of it, convert it again, and export that."
        )
    name, segments = model_name(export.manifest.name), export_spec.segments
    io_specs = [_io_specs(segment_file(export.folder, segment.graph), segment) for segment in segments]
    if len(segments) == 1:
        config = _signature(*io_specs[0], _batch_range(export_spec))
        config |= _write_segment(export, segments[0], destination / name)
    else:
        # Only the whole model is known to keep its samples apart, so the parts are not batched by Triton.
        names = [f"{name}_segment{number}" for number in range(1, len(segments) + 1)]
        for part, segment, (inputs, outputs) in zip(names, segments, io_specs, strict=True):
            part_config = _signature(inputs, outputs) | _write_segment(export, segment, destination / part)
            _write_config(destination / part, part_config)
        config = _ensemble(export_spec, names, io_specs)
        (destination / name / "1").mkdir(parents=True)
        (destination / name / "1" / "keep").touch()  # Triton needs the folder, and an empty one is lost in moving
    if export_spec.task.labels:
        # Triton would keep the carriage return of a Windows line's end.
        (destination / name / _LABELS).write_bytes("".join(f"{label}\n" for label in export_spec.task.labels).encode())
        if len(config["output"]) == 1:
            config["output"][0]["label_filename"] = _LABELS
    _write_config(destination / name, config)
    (destination / name / "README.txt").write_text("\n\n".join(_notes(export_spec, name)) + "\n", "utf-8")


def model_name(name: str) -> str:
    """It becomes a folder and part of a URL."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w-]+", "_", plain).strip("_-")[:100] or "model"


def _io_specs(graph_file: Path, segment: Segment) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """As the graph declares them, which is what Triton checks a config against."""
    graph = onnx.load(graph_file, load_external_data=False).graph
    inputs = [tensor_spec(value) for value in graph.input if value.name in segment.inputs]
    outputs = [tensor_spec(value) for value in graph.output]
    if unranked := [spec.name for spec in inputs + outputs if spec.shape is None]:
        raise UserError(
            f"Triton must be told how many axes '{unranked[0]}' has, and that depends on the data. "
            "Cut the graph before it, convert it again, and export that."
        )
    return inputs, outputs


def _batch_range(export_spec: ExportSpec) -> SizeRange | None:
    """Triton's batches hold anything from one sample up, so the engine must too. Clients share no state or seed."""
    size = export_spec.inputs[0].shape[0] if export_spec.batched and export_spec.inputs[0].shape else None
    is_stateless = not (export_spec.states or export_spec.seeded)
    return size if is_stateless and isinstance(size, SizeRange) and size.min == 1 else None


def _signature(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], batch: SizeRange | None = None) -> Message:
    if batch and any(spec.shape is None or spec.shape[:1] != (None,) for spec in (*inputs, *outputs)):
        batch = None
    if batch:
        inputs, outputs = ([replace(s, shape=(s.shape or ())[1:]) for s in specs] for specs in (inputs, outputs))
    elif scalars := [spec.name for spec in (*inputs, *outputs) if not spec.shape]:
        raise UserError(
            f"'{scalars[0]}' is a single value with no axes, which Triton takes only from a batched model. "
            "Fix it to a value (--set) or cut the graph there, convert it again, and export that."
        )
    config: Message = {
        "max_batch_size": batch.max if batch else 0,
        "input": [_tensor(spec) for spec in inputs],
        "output": [_tensor(spec) for spec in outputs],
    }
    return config | ({"dynamic_batching": {}} if batch else {})


def _tensor(spec: TensorSpec) -> Message:
    sizes = [size if isinstance(size, int) else -1 for size in spec.shape or ()]
    data_type = _Enum("TYPE_" + spec.dtype.replace("float", "fp").upper())
    tensor: Message = {"name": spec.name, "data_type": data_type, "dims": sizes or [1]}
    return tensor if sizes else tensor | {"reshape": {}}  # Triton has no empty dims


def _write_segment(export: Export, segment: Segment, folder: Path) -> Message:
    """Copy its one file, and give the part of the config that says what runs it."""
    (folder / "1").mkdir(parents=True)
    if segment.engine and export.manifest.export_spec.flavour == "classic":
        shutil.copyfile(segment_file(export.folder, segment.engine), folder / "1" / "model.plan")
        return {"platform": "tensorrt_plan"}
    shutil.copyfile(segment_file(export.folder, segment.graph), folder / "1" / "model.onnx")
    if not segment.engine:
        return {"platform": "onnxruntime_onnx", "instance_group": [{"kind": _Enum("KIND_CPU")}]}
    # With no precision_mode, ONNX Runtime builds a strongly typed network, which keeps each layer's type as we proved
    # it. "FP16" or "INT8" would leave the types to TensorRT.
    accelerator = {"name": "tensorrt", "parameters": _entries(_profile(segment.profile))}
    return {
        "platform": "onnxruntime_onnx",
        "optimization": {"execution_accelerators": {"gpu_execution_accelerator": [accelerator]}},
    }


def _profile(inputs: Sequence[TensorSpec]) -> dict[str, str]:
    """Without the ranges, the server would build the engine again whenever a request is larger than any before."""
    free = [spec for spec in inputs if has_ranges([spec])]
    if not free or any(re.search("[:,]", spec.name) for spec in free):  # the option has no way to quote these
        return {}
    return {
        f"trt_profile_{end}_shapes": ",".join(
            f"{spec.name}:" + "x".join(str(getattr(size, end, size)) for size in spec.shape or ()) for spec in free
        )
        for end in ("min", "opt", "max")
    }


def _ensemble(
    export_spec: ExportSpec, names: Sequence[str], io_specs: Sequence[tuple[list[TensorSpec], list[TensorSpec]]]
) -> Message:
    taken = {spec.name: spec for inputs, _ in io_specs for spec in inputs}
    given = {spec.name: spec for _, outputs in io_specs for spec in outputs}
    wanted = [*(spec.name for spec in export_spec.outputs), *(state.output for state in export_spec.states)]
    if passed_through := [name for name in wanted if name not in given]:
        raise UserError(f"'{passed_through[0]}' is both an input and an output, which Triton refuses. Leave it out.")
    steps = [
        {
            "model_name": name,
            "model_version": -1,
            "input_map": _entries({spec.name: spec.name for spec in inputs}),
            "output_map": _entries({s.name: s.name for s in outputs if s.name in taken or s.name in wanted}),
        }
        for name, (inputs, outputs) in zip(names, io_specs, strict=True)
    ]
    fed = [*(spec.name for spec in export_spec.inputs), *(state.input.name for state in export_spec.states), SEED.name]
    inputs = [taken[name] for name in fed if name in taken]
    signature = _signature(inputs, [given[name] for name in wanted])
    return signature | {"platform": "ensemble", "ensemble_scheduling": {"step": steps}}


def _entries(mapping: Mapping[str, str]) -> list[Message]:
    return [{"key": key, "value": value} for key, value in mapping.items()]


def _write_config(folder: Path, config: Message) -> None:
    lines = _lines({"name": folder.name, "platform": config["platform"]} | config)
    (folder / "config.pbtxt").write_text("".join(f"{line}\n" for line in lines), "ascii")


def _lines(message: Message) -> Iterator[str]:
    """Protobuf's text format."""
    for key, value in message.items():
        items = value if isinstance(value, list) else [value]
        if not isinstance(items[0] if items else {}, dict):
            yield f"{key}: {_literal(value)}"
            continue
        for item in items:
            yield f"{key} {{"
            yield from (f"  {line}" for line in _lines(item))
            yield "}"


def _literal(value: object) -> str:
    if isinstance(value, _Enum) or not isinstance(value, str):
        return str(value)
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in value.encode()) + '"'


def _notes(export_spec: ExportSpec, name: str) -> Iterator[str]:
    yield f"Start the server on the folder above this one, and ask it for the model '{name}':"
    yield "    tritonserver --model-repository=FOLDER"
    if export_spec.flavour == "classic":
        yield f"The engine was built for {export_spec.built_for}. The server needs that kind of GPU and that TensorRT."
    else:
        yield (
            "Triton cannot load a TensorRT-RTX engine, so it is given the ONNX graph and builds its own engine when it "
            "starts. The comparison and the timings in the export's report are not of that engine."
        )
    if (image := export_spec.image) and image.in_engine:
        colours = {1: "grey", 3: "RGB"}.get(image.channels, f"{image.channels}-channel")
        dtype = next(spec.dtype for spec in export_spec.inputs if spec.name == image.input)
        yield (
            f"Send '{image.input}' as {dtype} {colours} pixels from 0 to 255, "
            f"N x {image.height} x {image.width} x {image.channels}, fitted to that size by '{image.fit}' "
            "(fit_image in the export's runtime/images.py). The model scales the values itself."
        )
    elif image and image.per_picture:
        yield (
            f"Triton does not scale pictures for this model. Each whole picture is scaled first: "
            f"{scaling_text(image)}. fit_image in the export's runtime/images.py does that, fits the picture to "
            f"{image.height} x {image.width} by '{image.fit}', and gives one sample to send as '{image.input}'. "
            "The tiles of a picture must share the whole picture's figures."
        )
    for state in export_spec.states:
        yield f"Triton keeps no state. Send zeros as '{state.input.name}' first, and then the last '{state.output}'."
    if export_spec.seeded:
        yield f"The model's noise comes from '{SEED.name}'. Send two new random numbers in it with each request."
    if export_spec.task.detector:
        yield (
            "Each row of 'boxes' is left, top, right and bottom (as fractions of the input), score, class and state. "
            f"The detections are the rows with state 1 and a score above {export_spec.task.detector.score_threshold}. "
            "final_boxes in the export's runtime/detections.py picks them, and also handles a picture so crowded that "
            "the last row passes or a state is 0.5."
        )
        if export_spec.task.detector.extras:
            yield "Each row goes on with its angle, points or mask's weights, which runtime/placing.py works out."
