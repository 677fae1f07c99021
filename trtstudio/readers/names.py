"""Lists of class names."""

from __future__ import annotations

from pathlib import Path

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.core.formats import NAMES
from trtstudio.readers.identify import kind_of, read_text
from trtstudio.readers.label_maps import LABEL_MAP, parse_label_map

_ADVICE = "Give a text file with one name on each line."


def read_names(path: Path, classes: int | None) -> tuple[str, ...]:
    """A blank line holds a class's place, as in Darknet, unless the count is exactly right without them."""
    try:
        if path.stat().st_size > limits.TEXT_BYTES:
            raise UserError(f"{path.name} is too large to be a list of class names. {_ADVICE}")
        if kind_of(path) is not NAMES:
            raise UserError(f"{path.name} cannot be read as a list of class names. {_ADVICE}")
        text = read_text(path)
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Check its name and its permissions.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path.name} is not UTF-8. Open it in an editor, and save it as UTF-8.") from None
    if LABEL_MAP.search(text):
        return parse_label_map(path, text, classes)
    lines = tuple(line.strip() for line in text.rstrip().split("\n"))
    named = tuple(filter(None, lines))
    return named if len(named) == classes else lines
