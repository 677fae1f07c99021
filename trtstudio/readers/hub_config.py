"""What the settings of a Hugging Face model mean, whether its weights are PyTorch's or in an ONNX file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from trtstudio.core.findings import Change
from trtstudio.runtime.spec import SizeRange, TaskKind

TOKENIZER = "tokenizer.json"
IDS, MASK, TYPE_IDS = "input_ids", "attention_mask", "token_type_ids"
NO_LIMIT = 1 << 24  # tokens, from which a tokenizer's own limit says nothing
_LEAST, _USUAL, _MOST = 2, 128, 1024  # tokens. Room for more would leave a batch too small for short texts.
_CROSS_ENCODER_KEYS = ("sentence_transformers", "sbert_ce_default_activation_function")
# In the order in which they are joined: each one's name in newer settings, its flag in older ones, and its words.
_POOLINGS = {
    "cls": ("cls_token", "its first token"),
    "max": ("max_tokens", "the largest of its tokens"),
    "mean": ("mean_tokens", "the mean of its tokens"),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", "the scaled sum of its tokens"),
    "weightedmean": ("weightedmean_tokens", "the weighted mean of its tokens"),
    "lasttoken": ("lasttoken", "its last token"),
}


class Scoring(NamedTuple):
    output: str
    task: TaskKind
    takes_sigmoid: bool = False


def scoring_of(config: Mapping[str, Any], classes: int) -> Scoring:
    """What becomes of a classifier's logits, as in its library's own pipeline."""
    problem, activation = config.get("problem_type"), str([config.get(key) for key in _CROSS_ENCODER_KEYS])
    if problem == "regression" or (classes == 1 and "Identity" in activation):
        return Scoring("value", "regress")
    if classes == 1:
        return Scoring("score", "regress", True)
    if problem == "multi_label_classification":
        return Scoring("scores", "classify", True)
    return Scoring("logits", "classify")


def takes_pairs(config: Mapping[str, Any], labels: Sequence[str], title: str) -> bool:
    """A reranker, a model of entailment, or one of paraphrases."""
    names = f"{title} {config.get('_name_or_path')}"
    return (
        any(key in config for key in _CROSS_ENCODER_KEYS)
        or (len(labels) == 1 and bool(re.search("(?i)rerank|cross.?encoder|ms.?marco", names)))
        or any(re.search("(?i)entail|^(not?.)?(equivalent|duplicate|paraphrase)$", label) for label in labels)
    )


def token_limit(*stated: object) -> int:
    """0 where there is none."""
    return min((own for own in stated if isinstance(own, int) and 0 < own < NO_LIMIT), default=0)


def usual_length(limit: int) -> SizeRange:
    most = min(limit or _MOST, _MOST)
    return SizeRange(_LEAST, min(_USUAL, most), most)


def pooling_modes(settings: Mapping[str, Any]) -> list[str]:
    """Of the settings of a Pooling step of sentence-transformers."""
    flagged = [mode for mode, (flag, _) in _POOLINGS.items() if settings.get(f"pooling_mode_{flag}")]
    named = settings.get("pooling_mode") or flagged or "mean"
    return [named] if isinstance(named, str) else list(named)


def default_prompt(settings: Mapping[str, Any]) -> str:
    """Of config_sentence_transformers.json."""
    return str((settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or "")


def pooling_change(modes: Sequence[str], is_normalised: bool) -> Change:
    pooled = " and ".join(_POOLINGS[mode][1] for mode in modes)
    return Change(f"A text's embedding comes from {pooled}{', scaled to length 1' * is_normalised}.")
