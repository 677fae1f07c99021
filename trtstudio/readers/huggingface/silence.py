"""Makes wav2vec 2.0 and its kin answer for a filled-up window as they do for the recording alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from trtstudio.readers.huggingface.spectrograms import heard_length


def standardised(values: Any, mask: Any, epsilon: float) -> Any:
    share = mask / mask.sum(-1, keepdim=True)
    centred = values - (values * share).sum(-1, keepdim=True)
    return centred / ((centred * centred * share).sum(-1, keepdim=True) + epsilon).sqrt()


class Silence:
    """Finds the zeros at a window's end, and keeps them out of the layers that no mask reaches."""

    def __init__(self, model: Any) -> None:
        config, encoder = model.config, model.base_model.encoder
        self._kernel, self._stride, self._heard = config.conv_kernel[0], config.conv_stride[0], torch.zeros(())
        self.hop = math.prod(config.conv_stride)
        self._span = 1  # samples that make one frame
        for kernel, stride in zip(config.conv_kernel[::-1], config.conv_stride[::-1], strict=True):
            self._span = (self._span - 1) * stride + kernel
        self._group = getattr(config, "squeeze_factor", 1)
        self.shortest = self._span + (self._group - 1) * self.hop
        if self._group > 1:
            self._keep_to_whole_groups(encoder)
        for layer in _convolutions(encoder):
            if layer.kernel_size[0] > 1 and layer.stride[0] == 1:
                layer.register_forward_pre_hook(functools.partial(self._blanked, ()))
        self._adapter = _convolutions(getattr(model.base_model, "adapter", None))
        for number, layer in enumerate(self._adapter):
            layer.register_forward_pre_hook(functools.partial(self._blanked, self._adapter[:number]))
        for module in model.modules():
            if isinstance(module, torch.nn.GroupNorm) and module.num_groups == module.num_channels:
                module.forward = functools.partial(self._normalised, module)
            if hasattr(module, "_get_feature_vector_attention_mask"):  # which writes by index, and so fixes the batch
                module._get_feature_vector_attention_mask = self._frames

    def mask_of(self, samples: Any) -> Any:
        self._heard = heard_length(samples).clamp(min=self.shortest)
        return _first(self._heard, samples.shape[1]).to(samples.dtype)

    def _frame_count(self, after: Sequence[Any] = ()) -> Any:
        count = (self._heard - self._span) // self.hop + 1
        for layer in after:
            count = (count + 2 * layer.padding[0] - layer.kernel_size[0]).clamp(min=0) // layer.stride[0] + 1
        return count

    def _frames(self, length: Any, _: Any, add_adapter: bool | None = None) -> Any:
        return _first(self._frame_count(() if add_adapter is False else self._adapter), length)

    def _blanked(self, after: Sequence[Any], _: Any, inputs: tuple[Any, ...]) -> Any:
        return inputs[0] * _first(self._frame_count(after), inputs[0].shape[2]).to(inputs[0].dtype).unsqueeze(1)

    def _normalised(self, module: Any, values: Any) -> Any:
        mask = _first((self._heard - self._kernel) // self._stride + 1, values.shape[2]).to(values.dtype).unsqueeze(1)
        return standardised(values, mask, module.eps) * module.weight[:, None] + module.bias[:, None]

    def _keep_to_whole_groups(self, encoder: Any) -> None:
        """SEW pools its frames in groups. Those left over reach only its positions, and come out as zeros."""
        own, given = encoder.forward, {}

        def forward(states: Any, attention_mask: Any = None, *others: Any, **named: Any) -> Any:
            given["states"] = (states * attention_mask.to(states.dtype).unsqueeze(2)).transpose(1, 2)
            whole = _first(self._frame_count() // self._group * self._group, states.shape[1])
            result = own(states, whole, *others, **named)
            result.last_hidden_state = result.last_hidden_state * whole.to(states.dtype).unsqueeze(2)
            return result

        encoder.forward = forward
        encoder.pos_conv_embed.register_forward_pre_hook(lambda *_: given["states"])


def _first(count: Any, length: Any) -> Any:
    return torch.arange(length, dtype=torch.int32, device=count.device) < count


def _convolutions(module: Any) -> list[Any]:
    return [] if module is None else [own for own in module.modules() if isinstance(own, torch.nn.Conv1d)]
