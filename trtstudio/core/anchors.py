"""The anchor boxes of a YOLO, as people have them: typed, copied from a cfg or from code, or in a text file."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path

from trtstudio.runtime.errors import UserError

_MOST_BYTES = 4096
_HOW = "Give a width and a height in pixels for each, as in 10,13, 16,30, 33,23, or a text file that holds them."


def parse_anchors(given: str) -> tuple[float, ...]:
    """`given` is the numbers, or the path of a file with nothing else in it."""
    text, source = given, f"'{given[:60]}'"
    if os.path.isfile(given):  # noqa: PTH113  # Path raises for a list too long to be a name
        source = Path(given).name
        try:
            with Path(given).open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(_MOST_BYTES)
        except OSError as error:
            raise UserError(f"{source} cannot be read ({error.strerror}). {_HOW}") from error
    try:
        numbers = tuple(map(float, re.findall(r"[^\s,;()\[\]]+", re.sub(r"\A\s*anchors\s*[=:]", "", text))))
    except ValueError:
        numbers = ()
    if not numbers or len(text) >= _MOST_BYTES or not all(0 < number < math.inf for number in numbers):
        raise UserError(f"{source} is not a list of anchors. {_HOW}")
    if len(numbers) % 2:
        raise UserError(f"{source} has an odd count of numbers, {len(numbers)}. {_HOW}")
    return numbers
