"""The spectrograms that transformers computes outside a model, as layers, so that the engine takes the waveform."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.nn import functional


class _MelPower(torch.nn.Module):
    """`framing` is all that is done to a frame before its Fourier transform, which is linear, and so a matrix."""

    def __init__(self, framing: Any, size: int, hop: int, mel_filters: Any) -> None:
        super().__init__()
        waves = np.fft.rfft(framing, size, axis=0)
        self._hop, self._bins = hop, len(waves)
        self.register_buffer("waves", torch.tensor(np.vstack([waves.real, waves.imag]), dtype=torch.float32)[:, None])
        self.register_buffer("mel_filters", torch.tensor(mel_filters.T, dtype=torch.float32))

    def forward(self, samples: Any) -> Any:
        parts = functional.conv1d(samples.unsqueeze(1), self.get_buffer("waves"), stride=self._hop)
        squares = parts * parts
        return self.get_buffer("mel_filters") @ (squares[:, : self._bins] + squares[:, self._bins :])


class WhisperSpectrogram(torch.nn.Module):
    def __init__(self, extractor: Any) -> None:
        super().__init__()
        size, self.length, self._margin = extractor.n_fft, extractor.n_samples, extractor.n_fft // 2
        self.power = _MelPower(np.diag(np.hanning(size + 1)[:-1]), size, extractor.hop_length, extractor.mel_filters)

    def forward(self, samples: Any) -> Any:
        padded = functional.pad(samples.unsqueeze(1), (self._margin, self._margin), "reflect")[:, 0]
        levels = self.power(padded)[:, :, :-1].clamp(min=1e-10).log() / float(np.log(10))
        return (torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8) + 4) / 4


class KaldiSpectrogram(torch.nn.Module):
    """As the Audio Spectrogram Transformer takes it. The frames after a short recording's end are zeros."""

    _FRAME, _HOP, _SIZE, _EMPHASIS = 400, 160, 512, 0.97

    def __init__(self, extractor: Any) -> None:
        from transformers.audio_utils import mel_filter_bank

        super().__init__()
        frame, rate = self._FRAME, extractor.sampling_rate
        emphasis = np.eye(frame) - self._EMPHASIS * np.eye(frame, k=-1)
        emphasis[0, 0] -= self._EMPHASIS
        framing = np.hanning(frame)[:, None] * (emphasis @ (np.eye(frame) - 1 / frame))
        bins, mels = self._SIZE // 2 + 1, extractor.num_mel_bins
        filters = mel_filter_bank(bins, mels, 20, rate // 2, rate, mel_scale="kaldi", triangularize_in_mel_space=True)
        self.power = _MelPower(framing, self._SIZE, self._HOP, filters)
        self.length = (extractor.max_length - 1) * self._HOP + frame
        self._mean: float = extractor.mean if extractor.do_normalize else 0
        self._spread: float = 2 * extractor.std if extractor.do_normalize else 1

    def forward(self, samples: Any) -> Any:
        levels = self.power(samples).clamp(min=float(np.finfo(np.float32).eps)).log()
        ends = torch.arange(self._FRAME, self.length + 1, self._HOP, dtype=torch.int32, device=samples.device)
        is_heard = (ends <= heard_length(samples)).to(levels.dtype).unsqueeze(1)
        return ((levels * is_heard - self._mean) / self._spread).transpose(1, 2)


def heard_length(samples: Any) -> Any:
    """Of each row, without the zeros at its end."""
    places = torch.arange(1, samples.shape[1] + 1, dtype=torch.int32, device=samples.device)
    return ((samples != 0).int() * places).amax(1, keepdim=True)


SPECTROGRAMS: dict[str, Any] = {"WhisperFeatureExtractor": WhisperSpectrogram, "ASTFeatureExtractor": KaldiSpectrogram}
