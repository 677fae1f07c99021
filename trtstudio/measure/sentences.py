"""Texts on which a text model is compared when the user gives none."""

from __future__ import annotations

import itertools
from pathlib import Path

from trtstudio.runtime.spec import Arrays, ExportSpec
from trtstudio.runtime.tokens import EncodedText, TextEncoder

# They differ in mood, subject, length and script, so that most models tell them apart.
SENTENCES = (
    "The new microscope is a joy to use, and its pictures are wonderfully sharp.",
    "What a dreadful, tedious waste of an afternoon.",
    "The river survey left Lisbon for Nairobi in March 2019, with money from the United Nations.",
    "Is the lab open on Sundays?",
    "It was not bad, though I had hoped for more.",
    "The patient had a fever of 39.2 °C and a dry cough, but no rash.",
    "Shares in the mining firm fell by 12% after it warned of lower profits.",
    "Das Essen war kalt, aber die Bedienung sehr freundlich. 今天天气很好。",
    "ok",
    "They won the final 3-1!! Best night ever 🎉",
    "My order never came, nobody answers the phone, and I want my money back.",
    "Seedlings in sandy soil grew more slowly than those in loam.",
)
_LEAST_TOKENS = 4  # in a sentence, on average


def made_up_texts(folder: Path, export_spec: ExportSpec) -> list[Arrays]:
    """A text of the usual length, for timing; each sentence, padded; and one for each other length of the engine."""
    assert export_spec.text
    encoder, usual = TextEncoder(folder, export_spec), export_spec.inputs[0].opt_shape[-1]
    lengths = encoder.lengths
    first = next(length for length in lengths if length >= usual)

    def encoded(text: str, number: int, most: int) -> Arrays:
        assert export_spec.text
        pair = [SENTENCES[(number * 2) % len(SENTENCES)]] * export_spec.text.takes_pairs
        (found,) = encoder.encode([[*pair, text]], to_fit=most)
        assert isinstance(found, EncodedText)
        return found.inputs

    def paragraph(number: int, length: int) -> Arrays:
        """The longest reaches the model's last position, and the others end in padding."""
        text = " ".join(itertools.islice(itertools.cycle(SENTENCES), number, number + length // _LEAST_TOKENS + 1))
        return encoded(text, number, length if length == lengths[-1] else length - length // 8)

    short = [encoded(sentence, number, lengths[-1]) for number, sentence in enumerate(SENTENCES)]
    others = [paragraph(number, length) for number, length in enumerate(lengths) if length != first]
    return [paragraph(1, first), *short, *others]
