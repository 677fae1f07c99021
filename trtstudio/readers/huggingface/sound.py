"""Models that classify a waveform, such as wav2vec 2.0, HuBERT and WavLM."""

from __future__ import annotations

from typing import Any

import torch

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.ir.lowered import InputHint
from trtstudio.readers.huggingface.pretrained import Adapter, Pretrained, scores_of
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.runtime.spec import TensorSpec

INPUT = "input_values"
SECONDS = 10


def classifier(found: Pretrained) -> LoadedModel:
    folder, model = found.folder, found.model
    if not folder.processor_home:
        raise UserError(
            f"{folder.title} has no preprocessor_config.json, which gives its sample rate and scaling. "
            "Copy that into its folder, from the model that it was trained from."
        )
    extractor = found.companion("AutoFeatureExtractor", folder.processor_home)
    if type(extractor).__name__ != "Wav2Vec2FeatureExtractor":
        raise UserError(
            f"{folder.title} takes a spectrogram, which its library computes outside the model. Export it to ONNX "
            "with that step, or choose a model that takes the waveform, such as wav2vec 2.0 or HuBERT."
        )
    name, task, to_scores = scores_of(model.config)
    silence = _Silence(model)

    def classify(own: Any, samples: Any) -> Any:
        mask = silence.mask_of(samples)
        samples = _standardised(samples, mask, 1e-7) * mask if extractor.do_normalize else samples
        return to_scores(own(samples, attention_mask=mask.long()).logits)

    rate = int(extractor.sampling_rate)
    facts = ModelFacts(
        found.description,
        (TensorSpec(INPUT, "float32", (None, None)),),
        (name,),
        usual_shapes={INPUT: (1, SECONDS * rate)},
        changes=(*found.changes, Change("The silence that fills up a short recording plays no part in its answer.")),
        labels=found.labels,
        task=task,
        hints={INPUT: InputHint(-1, 1)},
        sample_rate=rate,
    )
    return LoadedModel(Adapter(model, classify), facts, named_after=model)


def _standardised(values: Any, mask: Any, epsilon: float) -> Any:
    share = mask / mask.sum(-1, keepdim=True)
    centred = values - (values * share).sum(-1, keepdim=True)
    return centred / ((centred * centred * share).sum(-1, keepdim=True) + epsilon).sqrt()


class _Silence:
    """Finds the zeros at a window's end, and keeps them out of the first normalisation, which no mask reaches."""

    def __init__(self, model: Any) -> None:
        config = model.config
        self._kernel, self._stride, self._heard = config.conv_kernel[0], config.conv_stride[0], torch.zeros(())
        self._least = 1  # samples that make one frame
        for kernel, stride in zip(config.conv_kernel[::-1], config.conv_stride[::-1], strict=True):
            self._least = (self._least - 1) * stride + kernel
        for module in model.modules():
            if isinstance(module, torch.nn.GroupNorm) and module.num_groups == module.num_channels:
                module.forward = lambda values, module=module: self._normalised(module, values)

    def mask_of(self, samples: Any) -> Any:
        places = torch.arange(1, samples.shape[1] + 1, dtype=torch.int32, device=samples.device)
        self._heard = ((samples != 0).int() * places).amax(1, keepdim=True).clamp(min=self._least)
        return (places <= self._heard).to(samples.dtype)

    def _normalised(self, module: Any, values: Any) -> Any:
        ends = torch.arange(values.shape[2], dtype=torch.int32, device=values.device) * self._stride + self._kernel
        mask = (ends <= self._heard).to(values.dtype).unsqueeze(1)
        return _standardised(values, mask, module.eps) * module.weight[:, None] + module.bias[:, None]
