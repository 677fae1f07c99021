"""Which of the files in a model's folder matter, by their names alone."""

from __future__ import annotations

import re
from collections.abc import Collection

CONFIG = "config.json"
# The kinds of weights, the most wanted first. Each is one file, or shards.
_WEIGHTS = tuple(
    re.compile(rf"{stem}(-\d+-of-\d+)?\.{ending}")
    for stem, ending in (
        ("model", "safetensors"),
        ("pytorch_model", "bin"),
        (r"model(\.fp16|\.bf16)", "safetensors"),
    )
)
VOCABULARY = re.compile(r"(tokenizer|vocab)\.json|vocab\.txt|(tokenizer|spiece|spm|sentencepiece[\w.]*)\.model")
PROCESSOR = re.compile(r"(pre)?processor_config\.json")
_SETTINGS = re.compile(
    r"(config|modules|sentence_bert_config|config_sentence_transformers|tokenizer_config|special_tokens_map"
    rf"|added_tokens)\.json|merges\.txt|{VOCABULARY.pattern}|{PROCESSOR.pattern}"
)
_STEP = re.compile(r"\d+_\w+")  # of a sentence-transformers model, such as 1_Pooling


def weight_files(names: Collection[str]) -> list[str]:
    """One kind of weights, with the index of its shards. A single file counts before shards, as in transformers."""
    for kind in _WEIGHTS:
        if found := sorted(name for name in names if kind.fullmatch(name)):
            whole = [name for name in found if "-of-" not in name]
            index = re.sub(r"-\d+-of-\d+", "", found[0]) + ".index.json"
            return whole[:1] or found + [index] * (index in names)
    return []


def needed_files(names: Collection[str], with_code: bool) -> list[str]:
    """`names` have forward slashes. The configuration comes first."""
    found = [
        name for name in sorted(names) if _SETTINGS.fullmatch(name) or (with_code and re.fullmatch(r"\w+\.py", name))
    ]
    found.sort(key=lambda name: name != CONFIG)
    for step in sorted({name.partition("/")[0] for name in names if "/" in name}):
        if _STEP.fullmatch(step):
            inside = [name.partition("/")[2] for name in names if name.startswith(f"{step}/")]
            found += [f"{step}/{name}" for name in needed_files(inside, False)]
    return found + weight_files(names)


def settings_files(names: Collection[str]) -> list[str]:
    """All that is needed but the model's own weights."""
    weights = weight_files(names)
    return [name for name in needed_files(names, with_code=False) if name not in weights]
