"""Turns texts into a model's inputs, with the export's own tokenizer."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .errors import MachineError, UserError
from .libraries import import_library
from .manifest import segment_file
from .spec import Arrays, ExportSpec, Size, SizeRange

SHORTEST = 32  # tokens; a GPU is no quicker on fewer
_PACKAGE = '"tokenizers<1"'  # as transformers requires; 1.0 does not say where in a text each token lies


def padded_lengths(length: Size) -> list[int]:
    """The few lengths to which texts are padded, since an engine compiles kernels for each."""
    if isinstance(length, int):
        return [length]
    doubled = (SHORTEST << step for step in range(length.max.bit_length()))
    return [*(size for size in doubled if length.min <= size < length.max), length.max]


def _length_of(export_spec: ExportSpec) -> Size:
    assert export_spec.text
    shape = next(spec.shape for spec in export_spec.inputs if spec.name == export_spec.text.ids)
    assert shape and shape[-1]
    return shape[-1]


def text_lengths(export_spec: ExportSpec) -> list[int]:
    return padded_lengths(_length_of(export_spec))


class Word(NamedTuple):
    token: int  # the place of its first, in the padded input
    start: int  # in the text
    end: int


class EncodedText(NamedTuple):
    inputs: Arrays  # one row each
    cut: int = 0  # tokens past the model's own limit
    words: Sequence[Word] = ()  # for a model that answers for each


class TextEncoder:
    """A text's padding depends on its own length alone, so its answer never depends on its neighbours."""

    def __init__(self, folder: Path, export_spec: ExportSpec) -> None:
        assert export_spec.text
        length = _length_of(export_spec)
        self._text, self.lengths = export_spec.text, padded_lengths(length)
        self._least = length if isinstance(length, int) else length.min
        self._types = {spec.name: spec.numpy_dtype for spec in export_spec.inputs}
        library = import_library("tokenizers", "A text model", _PACKAGE)
        if not library.__version__.startswith("0."):
            raise MachineError(f"A text model needs an earlier tokenizers. Install it with: pip install {_PACKAGE}")
        saved = segment_file(folder, self._text.tokenizer).read_text("utf-8")
        self._whole, self._cutting = (library.Tokenizer.from_str(saved) for _ in range(2))
        self._whole.no_truncation()
        self._cutting.enable_truncation(self._text.limit or self.lengths[-1], direction=self._cut_side(self._cutting))

    def encode(self, texts: Sequence[Sequence[str]], to_fit: int = 0) -> list[EncodedText | UserError]:
        """Each is one text, or two. `to_fit` cuts them to that length, and is for made-up samples."""
        given = [(self._text.prompt + own[0], own[1]) if own[1:] else self._text.prompt + own[0] for own in texts]
        found: list[EncodedText | UserError] = []
        for text, whole in zip(given, self._whole.encode_batch(given), strict=True):
            kept = self._cutting.encode_batch([text])[0] if 0 < self._text.limit < len(whole) else whole
            if to_fit:
                kept.truncate(to_fit)
            if len(kept) > self.lengths[-1]:
                found.append(self._too_long(len(kept)))
            else:
                found.append(self._padded(kept)._replace(cut=len(whole) - len(kept)))
        return found

    def close(self) -> None:
        """It holds only memory."""

    @staticmethod
    def _cut_side(tokenizer: Any) -> str:
        return str((tokenizer.truncation or {}).get("direction", "right"))

    def _padded(self, encoding: Any) -> EncodedText:
        text, count = self._text, len(encoding)
        length = next(size for size in self.lengths if size >= count) if text.pads else max(count, self._least)
        first, inputs = (length - count) * text.pads_left, {}
        for name, values, filler in (
            (text.ids, encoding.ids, text.pad_id),
            (text.mask, 1, 0),
            (text.type_ids, encoding.type_ids, 0),
        ):
            if name in self._types:
                inputs[name] = np.full((1, length), filler, self._types[name])
                inputs[name][0, first : first + count] = values
        words: dict[int, Word] = {}
        if text.by_word:
            for token, (number, (start, end)) in enumerate(
                zip(encoding.word_ids, encoding.offsets, strict=True), first
            ):
                if number is not None:
                    words[number] = words.get(number, Word(token, start, end))._replace(end=end)
        return EncodedText(inputs, 0, list(words.values()))

    def _too_long(self, count: int) -> UserError:
        length = SizeRange(2, SHORTEST, min(max(1 << (count - 1).bit_length(), SHORTEST), self._text.limit or 1 << 30))
        return UserError(
            f"The text has {count:,} tokens, and this engine was built for at most {self.lengths[-1]:,}. "
            f"Shorten it, or convert the model again with --input {self._text.ids}=1x{length}"
        )
