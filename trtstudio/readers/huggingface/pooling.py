"""The steps by which sentence-transformers makes one embedding of a text's tokens."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from trtstudio.core.errors import UserError
from trtstudio.readers.huggingface.files import CONFIG
from trtstudio.readers.huggingface.folder import HubFolder

# In the order in which they are joined: each one's name in newer settings, its flag in older ones, and its words.
_MODES = {
    "cls": ("cls_token", "its first token"),
    "max": ("max_tokens", "the largest of its tokens"),
    "mean": ("mean_tokens", "the mean of its tokens"),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", "the scaled sum of its tokens"),
    "weightedmean": ("weightedmean_tokens", "the weighted mean of its tokens"),
    "lasttoken": ("lasttoken", "its last token"),
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")
_LOW = -1e4  # below any state, and within FP16


class SentenceSteps(torch.nn.Module):
    """A folder that names no steps gets the mean, as it does in that library."""

    def __init__(self, folder: HubFolder) -> None:
        super().__init__()
        own, whole = (
            folder.settings(f"{name}.json") for name in ("sentence_bert_config", "config_sentence_transformers")
        )
        self.limit, self.lowers_case = int(own.get("max_seq_length") or 0), bool(own.get("do_lower_case"))
        self.prompt = str((whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or "")
        self._folder, self._modes, self.after = folder, ["mean"], torch.nn.Sequential()
        for step in folder.settings("modules.json"):
            self._add(step["type"].rpartition(".")[2], Path(Path(step["path"]).name))

    @property
    def description(self) -> str:
        pooled = " and ".join(_MODES[mode][1] for mode in self._modes)
        scaled = ", scaled to length 1" * any(isinstance(step, _Normalise) for step in self.after)
        return f"A text's embedding comes from {pooled}{scaled}."

    def forward(self, states: Any, mask: Any) -> Any:
        mask = mask.unsqueeze(-1).to(states.dtype)
        pooled = [_pooled(mode, states, mask) for mode in self._modes]
        return self.after(torch.cat(pooled, 1) if pooled[1:] else pooled[0])

    def _add(self, kind: str, path: Path) -> None:
        folder = self._folder
        if kind in ("Pooling", "Dense") and not (folder.path / path / CONFIG).is_file():
            raise UserError(
                f"{folder.title} lacks {path}/{CONFIG}, one of its steps. Copy or download the whole folder."
            )
        settings = folder.settings(path / CONFIG)
        activation = str(settings.get("activation_function", "Tanh")).rpartition(".")[2]
        if kind == "Pooling" and (settings.get("include_prompt", True) or not self.prompt):
            named = settings.get("pooling_mode") or [
                mode for mode, (flag, _) in _MODES.items() if settings.get(f"pooling_mode_{flag}")
            ]
            self._modes = [named] if isinstance(named, str) else list(named)
        elif kind == "Dense" and activation in _ACTIVATIONS:
            layer = torch.nn.Linear(settings["in_features"], settings["out_features"], settings.get("bias", True))
            layer.load_state_dict({key.removeprefix("linear."): it for key, it in _weights(folder.path / path).items()})
            self.after.extend([layer, getattr(torch.nn, activation)()])
        elif kind == "Normalize":
            self.after.append(_Normalise())
        elif kind != "Transformer":
            raise UserError(
                f"{folder.title} has a step of sentence-transformers that TRT Studio lacks ({kind}). "
                "Export it to ONNX, and drop that file."
            )


class _Normalise(torch.nn.Module):
    def forward(self, vectors: Any) -> Any:
        return torch.nn.functional.normalize(vectors, dim=1)


def _weights(folder: Path) -> Any:
    if (file := folder / "model.safetensors").is_file():
        return safetensors.torch.load_file(file)
    return torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True)


def _pooled(mode: str, states: Any, mask: Any) -> Any:
    """The padding may be on either side."""
    if mode == "max":
        return (states * mask + _LOW * (1 - mask)).amax(1)
    if mode in ("mean", "mean_sqrt_len_tokens"):
        return (states * (mask / (mask.sum(1, keepdim=True) ** (1 if mode == "mean" else 0.5)).clamp(min=1))).sum(1)
    places = mask.cumsum(1) * mask
    if mode == "weightedmean":
        return (states * (places / places.sum(1, keepdim=True).clamp(min=1))).sum(1)
    return (states * (places == (1 if mode == "cls" else mask.sum(1, keepdim=True))).to(states.dtype)).sum(1)
