"""The kinds whose name does not say whether they take pictures, text or sound."""

from __future__ import annotations

from trtstudio.core.errors import UserError
from trtstudio.readers.huggingface import pictures, sound, texts
from trtstudio.readers.huggingface.pretrained import Pretrained
from trtstudio.readers.pytorch.loader import LoadedModel


def sequence_classifier(found: Pretrained) -> LoadedModel:
    return texts.classifier(found) if found.model.main_input_name == "input_ids" else sound.classifier(found)


def embedder(found: Pretrained) -> LoadedModel:
    """Of a model for both pictures and text, such as CLIP, the half for pictures."""
    model = found.model
    if model.main_input_name in ("input_values", "input_features"):
        return sound.embedder(found)
    if model.main_input_name == "pixel_values" or hasattr(model, "get_image_features"):
        return pictures.embedder(found)
    if model.main_input_name == "input_ids":
        return texts.embedder(found)
    raise UserError(
        f"{found.folder.title} takes neither pictures, text nor sound, so TRT Studio has no embedding for it. "
        "Export it to ONNX, and drop that file."
    )
