"""The kinds of transformers model, by the endings of their classes' names."""

from __future__ import annotations

import re
from typing import NamedTuple

from trtstudio.core.errors import UserError


class ModelKind(NamedTuple):
    ending: str  # a pattern
    auto_class: str  # that loads it, where transformers has no class of its name
    adapter: str  # "module:function" in this package: from a `Pretrained` to a `LoadedModel`
    other_class: str = ""  # under which an author's own code may be listed


EMBEDDER = ModelKind(r"Model|ForMaskedLM|ForPreTraining|ForMaskedImageModeling", "AutoModel", "adapters:embedder")
KINDS = (
    ModelKind(r"ForImageClassification(WithTeacher)?", "AutoModelForImageClassification", "pictures:classifier"),
    ModelKind(r"ForSemanticSegmentation", "AutoModelForSemanticSegmentation", "pictures:segmenter"),
    ModelKind(r"ForObjectDetection", "AutoModelForObjectDetection", "pictures:detector"),
    ModelKind(r"ForDepthEstimation", "AutoModelForDepthEstimation", "pictures:depth_estimator"),
    ModelKind(
        r"ForSequenceClassification",
        "AutoModelForSequenceClassification",
        "adapters:sequence_classifier",
        "AutoModelForAudioClassification",
    ),
    ModelKind(r"ForAudioClassification", "AutoModelForAudioClassification", "sound:classifier"),
    ModelKind(r"ForTokenClassification", "AutoModelForTokenClassification", "texts:word_classifier"),
    EMBEDDER,
)
_GENERATES = re.compile(r"For(CausalLM|ConditionalGeneration|SpeechSeq2Seq)$|(LMHead|EncoderDecoder|WithLMHead)Model$")
_TAKEN = (
    "TRT Studio converts models that classify, segment or embed pictures, find objects, estimate depth, "
    "or classify or embed text or sound"
)


def kind_of_model(title: str, architecture: str, wants_embeddings: bool) -> ModelKind:
    """Any model's body gives embeddings."""
    if wants_embeddings or not architecture:
        return EMBEDDER
    if _GENERATES.search(architecture):
        raise UserError(
            f"{title} writes its answer a word at a time ({architecture}), which takes more than one engine. "
            "Use TensorRT-LLM for that, or choose the task embed (--task embed) to get an embedding of each input."
        )
    for kind in KINDS:
        if re.search(f"({kind.ending})$", architecture):
            return kind
    raise UserError(
        f"{title} is a {architecture}. {_TAKEN}. Choose the task embed (--task embed) to get its embeddings, "
        "or export it to ONNX and drop that file."
    )
