"""Recordings: resampled to the model's rate, and cut into windows of its length."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..errors import MachineError, UserError
from ..files import takes_any_file
from ..libraries import import_library
from ..prediction import Answered, InputFile, Prediction, Skipped
from ..predictor import Predictor
from ..spec import Array, ExportSpec
from . import arrays
from .base import Part
from .recordings import Recording, open_recording
from .samples import run_samples
from .sound_inputs import Waveform, chosen_channels, model_rate, waveform_input
from .wav_inputs import wav_decoder

PART_SAMPLES, PART_WINDOWS = 1 << 22, 4096
_BATCH_VALUES, _BATCH_WINDOWS = 1 << 20, 256
_LEAD_IN = 1024  # samples at the lower rate; the resampler's filter reaches less far
_LOUDEST = 64  # a float file may pass 1, but this is no longer the scale of -1 to 1


def parts(file: InputFile, predictor: Predictor) -> list[Part]:
    name, options = file.path.name, predictor.options
    if takes_any_file(predictor.export_spec):
        decoder = wav_decoder(predictor)
        is_ready = decoder and not decoder.samples and not options.sample_rate and name.lower().endswith(".wav")
        if is_ready or not decoder:  # the model takes the whole file, and can read its rate
            return arrays.parts(file, predictor)
    waveform = waveform_input(name, predictor)
    recording = open_recording(file.path)
    rate = model_rate(name, recording, waveform, predictor)
    hop = _hop(waveform, rate, predictor)
    channels = chosen_channels(name, recording, waveform, predictor)
    cutter = _Cutter(file, recording, waveform, channels, rate, hop, _pools(predictor.export_spec))
    if recording.rate != rate:
        predictor.remark(f"Recordings of {recording.rate} Hz are resampled to {rate} Hz.")
    # Whole windows only, so that the last part is the one that meets the end.
    whole = int(((recording.frames or 0) * rate / recording.rate - waveform.length.max) / hop)
    firsts = range(0, max(whole, 1), max(1, min(PART_WINDOWS, int(PART_SAMPLES / hop))))
    stops = [*firsts[1:], None]
    return [functools.partial(cutter.run, first, stop) for first, stop in zip(firsts, stops, strict=True)]


def _pools(export_spec: ExportSpec) -> bool:
    shapes = [spec.shape for spec in export_spec.outputs]
    return all(own is not None and all(isinstance(size, int) for size in own[export_spec.batched :]) for own in shapes)


def _hop(waveform: Waveform, rate: int, predictor: Predictor) -> float:
    """In samples."""
    seconds, length = predictor.options.hop, waveform.length.max
    if seconds is None:
        return length
    if not 1 <= seconds * rate < math.inf:
        raise UserError(f"A hop of {seconds:g} s is less than one sample, or no time. Give one such as --hop 0.5.")
    if predictor.export_spec.states and not math.isclose(seconds * rate, length):
        raise UserError("This model remembers what came before, so it must hear each moment once. Leave --hop out.")
    return seconds * rate


@dataclass(frozen=True)
class _Cutter:
    file: InputFile
    recording: Recording
    waveform: Waveform
    channels: list[int]
    rate: int
    hop: float  # in samples; each window starts at the nearest whole one, so that none drifts
    pools: bool  # whether the outputs' sizes are the same at any length

    def run(self, first: int, stop: int | None, predictor: Predictor) -> Iterator[list[Answered]]:
        size = max(1, min(_BATCH_WINDOWS, _BATCH_VALUES // self.waveform.length.max))
        damage: list[UserError] = []
        windows = itertools.islice(self._windows(first, damage), None if stop is None else stop - first)
        while batch := list(itertools.islice(windows, size)):
            for _, alike in itertools.groupby(batch, len):
                yield self._answers(predictor, first, stacked := np.stack(list(alike)))
                first += len(stacked)
        if damage and first != stop:
            raise damage[0]

    def _answers(self, predictor: Predictor, first: int, windows: Array) -> list[Answered]:
        is_sound = np.abs(windows).max((1, 2)) <= _LOUDEST  # false for NaN too
        usable = windows if is_sound.all() else windows[is_sound]
        found = iter(run_samples(predictor, self.waveform.inputs(usable, self.rate)) if len(usable) else ())
        unscaled = UserError("its samples are not numbers from -1 to 1. Scale them so, and save the file again.")
        answers: list[Answered] = []
        for number, is_usable in enumerate(is_sound.tolist(), first):
            outputs, time = next(found) if is_usable else unscaled, self._start(number) / self.rate
            if isinstance(outputs, UserError):
                answers.append(Skipped(self.file, UserError(f"{self.file.path.name}, at {time:.2f} s: {outputs}")))
            else:
                answers.append(Prediction(self.file, outputs, place={"frame": number, "time": time}))
        return answers

    def _start(self, number: int) -> int:
        return round(number * self.hop)

    def _windows(self, number: int, damage: list[UserError]) -> Iterator[Array]:
        """From one window to the file's end."""
        length = self.waveform.length.max
        source_start, offset = self._lead_in(self._start(number))
        held = np.zeros((0, self.waveform.channels), np.float32)  # the samples from `offset` on
        pieces, end = [held], offset
        for block in self._resampled(source_start, damage):
            pieces.append(block)
            end += len(block)
            if end < self._start(number):
                pieces, offset = [held[:0]], end
            elif end >= self._start(number) + length:
                held = np.concatenate(pieces)
                while (start := self._start(number)) + length <= end:
                    yield held[start - offset : start - offset + length]
                    number += 1
                pieces, offset = [held[start - offset :]], min(start, end)
        rest = np.concatenate(pieces)[self._start(number) - offset :]
        if number == 0 and not len(rest) and not damage:
            raise UserError(f"{self.file.path.name} holds no sound. Record it again.")
        if len(rest) and (number == 0 or self._start(number - 1) + length < end):
            # Silence would dilute an answer about the whole window. Answers about each moment must keep one shape.
            padded = length if number and not self.pools else max(len(rest), self.waveform.length.min)
            yield np.pad(rest, ((0, padded - len(rest)), (0, 0)))

    def _lead_in(self, start: int) -> tuple[int, int]:
        """An earlier moment that is a whole sample at both rates, from which resampling gives what it would from 0."""
        own, rate = self.recording.rate, self.rate
        if own == rate:
            return start, start
        common = math.gcd(own, rate)
        periods = max(0, start - _LEAD_IN * math.ceil(rate / own)) // (rate // common)
        return periods * own // common, periods * rate // common

    def _resampled(self, start: int, damage: list[UserError]) -> Iterator[Array]:
        count, stream = self.waveform.channels, None
        if self.recording.rate != self.rate:
            soxr = import_library("soxr", f"Resampling {self.file.path.name}")
            stream = soxr.ResampleStream(self.recording.rate, self.rate, count)
        try:
            for block in self.recording.blocks(start):
                mixed = self._mixed(block)
                yield stream.resample_chunk(mixed) if stream else mixed
        except MachineError:
            raise
        except UserError as error:
            damage.append(error)
        if stream:
            yield stream.resample_chunk(np.zeros((0, count), np.float32), last=True)

    def _mixed(self, block: Array) -> Array:
        count = self.waveform.channels
        if count == 1:
            total: Array = functools.reduce(np.add, (block[:, channel, None] for channel in self.channels))
            return total / np.float32(len(self.channels))
        return np.ascontiguousarray(block[:, self.channels * (count // len(self.channels))])
