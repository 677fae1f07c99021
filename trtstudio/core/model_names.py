"""How a model on Hugging Face is named, so that a path is never taken for one."""

from __future__ import annotations

import re

PREFIX = "hf:"
_EXPLICIT = re.compile(rf"(?i){PREFIX}\w|(https?://)?(www\.)?(huggingface|hf)\.co/")


def is_hub_name(text: str) -> bool:
    """It is hf:owner/name, or the address of a page there."""
    return bool(_EXPLICIT.match(text))


def without_prefix(text: str) -> str:
    return text[len(PREFIX) :] if text.lower().startswith(PREFIX) else text
