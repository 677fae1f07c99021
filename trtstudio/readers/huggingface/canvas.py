"""Runs a DETR on a picture in the corner of a fixed canvas, with the answers that the picture alone would give.

DETR keeps each picture's own shape, and TensorRT compiles anew for each shape. Its `pixel_mask` hides a margin from
attention, but not from convolutions and normalisations, so those are masked here.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from trtstudio.runtime.spec import ImagePreprocessing

FILL = (113.0, 7.0, 201.0)  # a colour that no picture's last row or column is made of
_STRIDE = 64  # in a canvas that it divides, each feature has the mask of its first pixel


class OnCanvas(torch.nn.Module):
    """With `sees_margin`, the model was trained on pictures that were padded with zeros, and gets them so."""

    def __init__(self, model: Any, image: ImagePreprocessing, sees_margin: bool, takes_mask: bool) -> None:
        super().__init__()
        self.model, self._sees_margin, self._takes_mask = model, sees_margin, takes_mask
        fill, mean, deviation = (torch.tensor(it).view(1, -1, 1, 1) for it in (FILL, image.mean, image.deviation))
        self.register_buffer("fill", (fill * image.scale - mean) / deviation)
        self._half_level = image.scale / max(image.deviation) / 2
        self._mask: Any = None
        self._shrunk: dict[tuple[int, ...], Any] = {}
        for layer in model.modules():
            if type(layer).__name__.endswith("SinePositionEmbedding"):
                layer.register_forward_hook(_without_overflows)
            elif sees_margin:
                continue
            elif isinstance(layer, torch.nn.Conv2d | torch.nn.MaxPool2d) and layer.kernel_size not in (1, (1, 1)):
                layer.register_forward_pre_hook(self._blanked)
            elif isinstance(layer, torch.nn.GroupNorm):
                layer.register_forward_hook(self._normalised)

    def forward(self, pixel_values: Any) -> tuple[Any, Any]:
        differs = (pixel_values - self.fill).abs().amax(1)
        rows, columns = (self._up_to_last(differs.amax(axis)) for axis in (2, 1))
        mask = rows[:, None, :, None] * columns[:, None, None, :]
        if self._sees_margin:
            pixel_values = pixel_values * mask
        else:
            height, width = ((_STRIDE - size % _STRIDE) % _STRIDE for size in pixel_values.shape[2:])
            pixel_values, mask = (functional.pad(it, (0, width, 0, height)) for it in (pixel_values, mask))
        self._mask, self._shrunk = mask, {}
        try:
            found = self.model(pixel_values, **({"pixel_mask": mask[:, 0]} if self._takes_mask else {}))
        finally:
            self._mask, self._shrunk = None, {}
        return found.logits, found.pred_boxes

    def _up_to_last(self, differs: Any) -> Any:
        """1 as far as the last line that is not all fill, and 0 after it."""
        numbers = torch.arange(differs.shape[1], device=differs.device).to(differs.dtype)
        last = torch.where(differs > self._half_level, numbers, 0).amax(1, keepdim=True)
        return (numbers <= last).to(differs.dtype)

    def _mask_of(self, features: Any) -> Any:
        if (size := tuple(map(int, features.shape[2:]))) not in self._shrunk:
            self._shrunk[size] = functional.interpolate(self._mask, features.shape[2:])
        return self._shrunk[size]

    def _blanked(self, _: Any, inputs: tuple[Any, ...]) -> Any:
        return None if self._mask is None else inputs[0] * self._mask_of(inputs[0])

    def _normalised(self, layer: Any, inputs: tuple[Any, ...], _: Any) -> Any:
        """By the picture's own mean and variance. Means, unlike sums, stay within FP16."""
        if self._mask is None:
            return None
        groups, mask = inputs[0].flatten(2), self._mask_of(inputs[0]).flatten(2)[:, None]
        groups = groups.reshape(groups.shape[0], layer.num_groups, layer.num_channels // layer.num_groups, -1)
        share = mask.mean(3, keepdim=True)
        centred = (groups - (groups * mask).mean((2, 3), keepdim=True) / share) * mask
        scaled = centred / ((centred * centred).mean((2, 3), keepdim=True) / share + layer.eps).sqrt()
        return scaled.reshape_as(inputs[0]) * layer.weight.view(-1, 1, 1) + layer.bias.view(-1, 1, 1)

    def keeps_answers(self) -> bool:
        """Whether a picture on the canvas gives what it gives alone, which a transformer as the backbone does not."""
        picture = torch.randn(1, 3, 203, 277, generator=torch.Generator().manual_seed(0))
        canvas = self.get_buffer("fill").repeat(1, 1, 281, 281)
        canvas[..., :203, :277] = picture
        with torch.no_grad():
            alone = self.model(picture)
            pairs = zip(self(canvas), (alone.logits, alone.pred_boxes), strict=True)
        return all(float((ours - own).abs().max()) < 1e-3 * float(own.abs().max()) for ours, own in pairs)


def _without_overflows(_: Any, __: Any, sines: Any) -> Any:
    """In the margin they are divided by almost nothing, which in FP16 gives NaN, and no mask hides that."""
    return torch.where(sines.abs() < 2, sines, 0)
