"""The Object Detection API's label maps, which name classes by their numbers."""

from __future__ import annotations

import re
from pathlib import Path

from google.protobuf import text_encoding

from trtstudio.core.errors import UserError

LABEL_MAP = re.compile(r"(?m)^[ \t]*item\s*:?\s*\{")
_TOKEN = re.compile(r"""#.*|(\w+)\s*:\s*("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|-?\d{1,9}\b)|([{}])""")
_MAX_CLASS = 100_000


def parse_label_map(path: Path, text: str, classes: int | None) -> tuple[str, ...]:
    """The name of each class from 1 on, or its number where the map has none."""
    named: dict[int, str] = {}
    item: dict[str, str] = {}
    depth = 0
    for key, value, brace in _TOKEN.findall(text):
        depth += (brace == "{") - (brace == "}")
        if key and depth == 1:  # deeper ones are an item's keypoints
            item[key] = value
        elif brace == "}" and not depth:
            number, name = item.get("id", ""), item.get("display_name") or item.get("name")
            if not (number.isdecimal() and int(number) <= _MAX_CLASS and name):
                raise UserError(f"An item in the label map {path.name} lacks its id or its name. Give each one both.")
            named.setdefault(int(number), text_encoding.CUnescape(name[1:-1]).decode(errors="replace"))
            item = {}
    if depth or not named:
        raise UserError(f"The label map {path.name} is cut off. Get the file again.")
    if classes is not None and max(named) > classes:
        raise UserError(
            f"{path.name} has a class numbered {max(named):,}, and the model has {classes:,}. "
            "Give the label map that it was trained with."
        )
    return tuple(named.get(number, str(number)) for number in range(1, (classes or max(named)) + 1))
