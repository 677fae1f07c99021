"""Models that take sound: wav2vec 2.0 and its kin, Whisper's encoder, and the Audio Spectrogram Transformer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.ir.lowered import InputHint
from trtstudio.readers.huggingface.pretrained import Adapter, Pretrained, scores_of
from trtstudio.readers.huggingface.silence import Silence, standardised
from trtstudio.readers.huggingface.spectrograms import SPECTROGRAMS
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.runtime.spec import SizeRange, TensorSpec

INPUT = "input_values"
SECONDS = 10
_WAVEFORM = "Wav2Vec2FeatureExtractor"
_UNHEARD = Change("The silence that fills up a short recording plays no part in its answer.")
_UNFILLED = Change(
    "Silence would change this model's answers, so a short recording runs at its own length, which is slower on a "
    "GPU. Keep the input's length a range."
)

Ending = Callable[[Any, Any], Any]  # from the model's result, and the mask of its samples where it takes one


def classifier(found: Pretrained) -> LoadedModel:
    name, task, to_scores = scores_of(found.model.config)
    facts = ModelFacts(found.description, (), (name,), labels=found.labels, task=task)
    return _adapted(found, found.model, lambda result, _: to_scores(result.logits), facts)


def embedder(found: Pretrained) -> LoadedModel:
    model = found.model.get_encoder() if found.model.config.is_encoder_decoder else found.model

    def embed(result: Any, mask: Any) -> Any:
        if (pooled := getattr(result, "pooler_output", None)) is not None:
            return pooled
        states = result.last_hidden_state
        if mask is None:
            return states.mean(1)
        frames = model._get_feature_vector_attention_mask(states.shape[1], mask).to(states.dtype).unsqueeze(2)
        return (states * (frames / frames.sum(1, keepdim=True))).sum(1)

    return _adapted(found, model, embed, ModelFacts(found.description, (), ("embedding",), task="embed"))


def _adapted(found: Pretrained, model: Any, ending: Ending, facts: ModelFacts) -> LoadedModel:
    extractor = _extractor(found)
    rate = int(extractor.sampling_rate)
    facts = replace(facts, changes=found.changes, hints={INPUT: InputHint(-1, 1)}, sample_rate=rate)
    if kind := SPECTROGRAMS.get(type(extractor).__name__):
        spectrogram = kind(extractor)
        module = Adapter(model, lambda own, samples: ending(own(spectrogram(samples)), None), spectrogram)
        inputs = (TensorSpec(INPUT, "float32", (None, spectrogram.length)),)
        return LoadedModel(module, replace(facts, inputs=inputs), named_after=model)
    silence = Silence(model)

    def answer(own: Any, samples: Any) -> Any:
        mask = silence.mask_of(samples)
        samples = standardised(samples, mask, 1e-7) * mask if extractor.do_normalize else samples
        return ending(own(samples, attention_mask=mask.long()), mask)

    module, window = Adapter(model, answer), SECONDS * rate
    may_fill = _ignores_silence(module, rate // 2, silence.hop)
    facts = replace(
        facts,
        inputs=(TensorSpec(INPUT, "float32", (None, None)),),
        usual_shapes={INPUT: (1, window if may_fill else SizeRange(silence.shortest, window, window))},
        changes=(*facts.changes, _UNHEARD if may_fill else _UNFILLED),
    )
    return LoadedModel(module, facts, named_after=model)


def _ignores_silence(module: Any, length: int, hop: int) -> bool:
    """With an odd and an even number of frames, since a model may take them in pairs."""

    def ignores(clip: Any) -> bool:
        alone, filled = module(clip), module(torch.nn.functional.pad(clip, (0, length)))
        return bool((filled - alone).abs().max() <= 1e-3 * alone.abs().max())

    noise = torch.randn(1, length + hop, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return ignores(noise) and ignores(noise[:, :length])


def _extractor(found: Pretrained) -> Any:
    folder = found.folder
    if not folder.processor_home:
        raise UserError(
            f"{folder.title} has no preprocessor_config.json, which gives its sample rate and scaling. "
            "Copy that into its folder, from the model that it was trained from."
        )
    extractor = found.companion("AutoFeatureExtractor", folder.processor_home)
    if (name := type(extractor).__name__) not in (_WAVEFORM, *SPECTROGRAMS):
        raise UserError(
            f"{folder.title} takes a kind of spectrogram that TRT Studio lacks ({name}). Export it to ONNX with that "
            "step, or choose a model such as wav2vec 2.0, HuBERT, Whisper or the Audio Spectrogram Transformer."
        )
    return extractor
