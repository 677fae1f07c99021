"""The steps by which sentence-transformers makes one embedding of a text's tokens."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.readers.hub_config import default_prompt, pooling_change, pooling_modes
from trtstudio.readers.huggingface.files import CONFIG
from trtstudio.readers.huggingface.folder import HubFolder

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
        self.prompt = default_prompt(whole)
        self._folder, self._modes, self.after = folder, ["mean"], torch.nn.Sequential()
        for step in folder.settings("modules.json"):
            self._add(step["type"].rpartition(".")[2], Path(Path(step["path"]).name))

    @property
    def change(self) -> Change:
        return pooling_change(self._modes, any(isinstance(step, _Normalise) for step in self.after))

    def forward(self, states: Any, mask: Any) -> Any:
        mask = mask.unsqueeze(-1).to(states.dtype)
        parts = [pooled(mode, states, mask) for mode in self._modes]
        return self.after(torch.cat(parts, 1) if parts[1:] else parts[0])

    def _add(self, kind: str, path: Path) -> None:
        folder = self._folder
        if kind in ("Pooling", "Dense") and not (folder.path / path / CONFIG).is_file():
            raise UserError(
                f"{folder.title} lacks {path}/{CONFIG}, one of its steps. Copy or download the whole folder."
            )
        settings = folder.settings(path / CONFIG)
        activation = str(settings.get("activation_function", "Tanh")).rpartition(".")[2]
        if kind == "Pooling" and (settings.get("include_prompt", True) or not self.prompt):
            self._modes = pooling_modes(settings)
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


def pooled(mode: str, states: Any, mask: Any) -> Any:
    """The padding may be on either side."""
    if mode == "max":
        return (states * mask + _LOW * (1 - mask)).amax(1)
    if mode in ("mean", "mean_sqrt_len_tokens"):
        return (states * (mask / (mask.sum(1, keepdim=True) ** (1 if mode == "mean" else 0.5)).clamp(min=1))).sum(1)
    places = mask.cumsum(1) * mask
    if mode == "weightedmean":
        return (states * (places / places.sum(1, keepdim=True).clamp(min=1))).sum(1)
    return (states * (places == (1 if mode == "cls" else mask.sum(1, keepdim=True))).to(states.dtype)).sum(1)
