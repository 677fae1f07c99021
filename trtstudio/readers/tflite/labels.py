"""The list of class names that comes with a Lite file, as a text file of its own."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.readers.grouping import listed
from trtstudio.readers.identify import files_in
from trtstudio.readers.names import read_names

_LIST = re.compile(r".*(label|class|dict).*\.(txt|pbtxt)|.*\.names")
_NUMBERED = re.compile(r"(\d{1,5})[:\s]\s*(\S.*)")


class LiteLabels(NamedTuple):
    names: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    changes: tuple[Change, ...] = ()


def given_labels(path: Path, counts: Collection[int], is_detector: bool) -> LiteLabels:
    """`counts` are the class counts that the outputs allow. A detector's list may start with the background."""
    names = read_names(path, max(counts) if len(counts) == 1 else None)
    names = _by_number(names) or names
    if is_detector and len(names) - 1 in counts:
        names = names[1:]
    if len(names) not in counts:
        raise UserError(
            f"{path.name} lists {len(names):,} names, and no output of the model has so many classes. "
            "Leave it out, or give the model's own list."
        )
    return LiteLabels(names, (path,))


def labels_beside(model: Path, counts: Collection[int], is_detector: bool) -> LiteLabels:
    """Only where the lists that fit agree, and the folder has no other model that they could belong to."""
    near = files_in(model.parent)
    own = [path for path in near if path.stem == model.stem and path.suffix in (".txt", ".names")]
    found = []
    for path in own or (path for path in near if _LIST.fullmatch(path.name.lower())):
        with contextlib.suppress(UserError):
            found.append(given_labels(path, counts, is_detector))
    if not found:
        return LiteLabels()
    files = [labels.files[0] for labels in found]
    if len({labels.names for labels in found}) == 1 and (own or not _has_rivals(model, near)):
        return found[0]._replace(changes=(Change(f"The class names are those in {files[0].name}."),))
    text = f"Classes go by number. If {listed(files)} is for this model, give it with --names FILE."
    return LiteLabels(changes=(Change(text, warning=True),))


def _has_rivals(model: Path, near: Sequence[Path]) -> bool:
    """One model's forms, such as detect.tflite and detect_quant.tflite, start alike."""
    return len({re.split(r"[-_. ]", path.name)[0] for path in near if path.suffix == model.suffix}) > 1


def _by_number(lines: Sequence[str]) -> tuple[str, ...]:
    """Teachable Machine and Coral put each class's number first, and Coral leaves some out."""
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    numbers = [int(match[1]) for match in matches]
    if len(matches) < len(lines) or numbers[:2] != [0, 1] or numbers != sorted(set(numbers)):
        return ()
    named = {int(match[1]): match[2] for match in matches}
    return tuple(named.get(number, str(number)) for number in range(numbers[-1] + 1))
