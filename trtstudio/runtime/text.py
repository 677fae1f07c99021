"""A file's results as text that any terminal can show, or as JSON."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .data_kinds import TOKENS_CUT
from .spec import Array, Arrays, Detection, TaskSpec

if TYPE_CHECKING:
    from .prediction import Prediction

MAX_JSON_VALUES = 100_000  # a larger output is for -o


def escape_unprintable_output() -> None:
    """Write a character that the output's encoding lacks as its code, as standard error does."""
    # Windows would write to a file or a pipe in a code page, which has the letters of a few languages only.
    encoding = "utf-8" if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def printable(text: str) -> str:
    """A model's names may hold codes that a terminal would obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def result_text(
    file: Path | str, device: str, outputs: Arrays, detections: Sequence[Detection] | None, task: TaskSpec
) -> str:
    from .tasks import task_for  # it loads NumPy, which only `run` needs

    if detections is None:
        lines = [*task_for(task).describe(outputs), *(_output_line(name, array) for name, array in outputs.items())]
    else:
        lines = list(map(_detection_line, detections))
    return printable("\n  ".join([f"{file}, on the {device}", *(lines or ["nothing detected"])]))


def prediction_text(found: Prediction, device: str, task: TaskSpec) -> str:
    """The regions of a tiled image are joined first, by `RegionJoiner`."""
    where = ", ".join([str(found.file), *(f"{name} {value:.10g}" for name, value in _whereabouts(found).items())])
    if cut := found.carried.get(TOKENS_CUT):
        where += f", without {cut} tokens past the model's limit"
    if "character" in found.place:
        where += f", '{found.carried['word']}'"
    return result_text(where, device, found.outputs, found.detections, task if found.masks is None else TaskSpec())


def prediction_record(found: Prediction, device: str) -> dict[str, Any]:
    """As `prediction_text`, for JSON."""
    record: dict[str, Any] = {"file": str(found.file), **_whereabouts(found), "device": device}
    if cut := found.carried.get(TOKENS_CUT):
        record[TOKENS_CUT] = int(cut)
    if "character" in found.place:
        record["word"] = found.carried["word"]
    outputs, detections = found.outputs, found.detections
    if detections is not None:
        return record | {"detections": list(map(_detection_record, detections))}
    described = {
        name: {"shape": array.shape, "dtype": str(array.dtype)}
        | ({"values": _values(array)} if array.size <= MAX_JSON_VALUES else {})
        for name, array in outputs.items()
    }
    return record | {"outputs": described}


def _detection_line(found: Detection) -> str:
    line = f"{found.label} {found.score:.2f} at {[round(edge) for edge in found.box]}"
    if box := found.rotated:
        line += f", {box.width:.0f} x {box.height:.0f} turned by {box.angle:.1f} degrees"
    if found.mask:
        line += f", with a mask of {found.mask.area:,} pixels"
    if found.seen_points:
        line += ", with points " + ", ".join(f"{number} ({x:.0f}, {y:.0f})" for number, x, y in found.seen_points)
    return line


def _detection_record(found: Detection) -> dict[str, Any]:
    record: dict[str, Any] = {"class": found.class_id, "label": found.label, "score": found.score, "box": found.box}
    if found.rotated:
        record["rotated"] = vars(found.rotated) | {"corners": found.rotated.corners}
    if found.mask:
        record["mask"] = vars(found.mask) | {"area": found.mask.area}
    return record | {"points": found.points} if found.points else record


def _whereabouts(found: Prediction) -> dict[str, int | float]:
    return {**found.place, **(found.region._asdict() if found.region else {})}


def _values(array: Array) -> Any:
    import numpy as np

    if array.dtype.kind in "OSU":
        decoded = np.vectorize(
            lambda item: item.decode(errors="replace") if isinstance(item, bytes) else item, [object]
        )
        return decoded(array).tolist()
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()  # JSON has no NaN


def _output_line(name: str, array: Array) -> str:
    import numpy as np

    largest = ""
    if array.dtype.kind == "f" and array.size > 1:
        if array.size == array.shape[-1]:
            largest = f", largest at {array.argmax()}"
        elif array.ndim == 2 and array.shape[1] > 1:
            largest = f", each row's largest at {np.array2string(array.argmax(1), threshold=12, max_line_width=1000)}"
        else:
            largest = f", largest at {tuple(map(int, np.unravel_index(array.argmax(), array.shape)))}"
    values = np.array2string(array.ravel(), precision=4, threshold=12, max_line_width=1000)
    return f"{name} ({'x'.join(map(str, array.shape)) or 'scalar'}{largest}): {values}"
