import json

import numpy as np
import pytest
import soundfile

from tests.readers.huggingface.kit import assert_same_classes, converted, outputs_of, table_of
from tests.readers.huggingface.saving import TINY, pipeline_answers, save_model, sound_states
from trtstudio.core.errors import UserError
from trtstudio.core.options import InputShape, Options
from trtstudio.readers import open_model

pytestmark = [pytest.mark.pytorch, pytest.mark.slow]
SMALL = TINY | {"conv_dim": [8] * 3, "conv_stride": [5, 4, 4], "conv_kernel": [10, 4, 4], "classifier_proj_size": 8}
SMALL |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2, "num_labels": 3}
WHISPER = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16, "init_std": 0.3}
WHISPER |= {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 16, "max_source_positions": 50}
WAVEFORM = ("Wav2Vec2FeatureExtractor", {"sampling_rate": 16000})
SOUNDS = ((6001, 2), (6081, 5), (16000, 9))  # samples and pitch; the first two differ by one frame
KINDS = {
    "Wav2Vec2ForSequenceClassification": (WAVEFORM, SMALL),
    "HubertForSequenceClassification": (WAVEFORM, SMALL | {"feat_extract_norm": "layer"}),
    "Wav2Vec2ConformerForSequenceClassification": (WAVEFORM, SMALL),
    "Data2VecAudioForSequenceClassification": (WAVEFORM, SMALL | {"conv_pos_kernel_size": 5}),
    "ASTForAudioClassification": (("ASTFeatureExtractor", {"max_length": 100}), TINY | {"max_length": 100}),
    "WhisperForAudioClassification": (("WhisperFeatureExtractor", {"chunk_length": 1}), WHISPER),
    "WavLMForSequenceClassification": (WAVEFORM, SMALL),
    "UniSpeechSatForSequenceClassification": (WAVEFORM, SMALL),
    "SEWForSequenceClassification": (WAVEFORM, SMALL),
    "SEWDForSequenceClassification": (WAVEFORM, SMALL | {"squeeze_factor": 3, "position_buckets": 16}),
    "Wav2Vec2Model": (WAVEFORM, SMALL | {"add_adapter": True, "num_adapter_layers": 2, "adapter_kernel_size": 7}),
    "Data2VecAudioModel": (WAVEFORM, SMALL | {"add_adapter": True, "output_hidden_size": 8}),
    "Wav2Vec2ForCTC": (WAVEFORM, SMALL),
    "WhisperForConditionalGeneration": (("WhisperFeatureExtractor", {"chunk_length": 1}), WHISPER),
}
FORGETS_THE_MASK = """
import transformers
class {}(transformers.Wav2Vec2ForSequenceClassification):
    def forward(self, input_values, attention_mask=None):
        return super().forward(input_values)
"""


def recordings(folder):
    """Two short ones and a whole one, as arrays and as files."""
    rng = np.random.default_rng(0)
    clips = [0.1 + 0.3 * np.sin(np.arange(size) / pitch) * rng.random(size) for size, pitch in SOUNDS]
    for number, clip in enumerate(clips):
        soundfile.write(folder / f"{number}.wav", clip, 16000, "FLOAT")
    return [clip.astype(np.float32) for clip in clips], sorted(folder.glob("*.wav"))


def prepared(folder, architecture, **options):
    """The model, its export, and the recordings."""
    extractor, settings = KINDS[architecture]
    source = save_model(folder / "m", architecture, extractor, **settings)
    inputs = (InputShape(None, (1, 16000)),) * (extractor is WAVEFORM)
    export = converted(source, folder, inputs=inputs, **options)
    assert not any(change.warning for change in export.manifest.results.changes)
    return source, export, *recordings(folder)


@pytest.mark.parametrize("architecture", [name for name in KINDS if name.endswith("Classification")])
def test_a_recording_gets_the_answer_of_the_librarys_pipeline(tmp_path, architecture):
    source, export, clips, files = prepared(tmp_path, architecture)
    wanted = [own[0] for own in pipeline_answers("audio-classification", source, clips)]
    assert_same_classes(table_of(export, *files), wanted, 1e-3)


@pytest.mark.parametrize("architecture", [name for name in KINDS if not name.endswith("Classification")])
def test_a_model_of_speech_gives_the_mean_of_its_frames(tmp_path, architecture):
    source, export, clips, files = prepared(tmp_path, architecture, task="embed")
    assert np.allclose(outputs_of(export, *files), [own.mean(0) for own in sound_states(source, clips)], atol=2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["Wav2Vec2ForSequence", "SEWForSequence", "ASTForAudio", "WhisperForAudio"])
def test_the_engine_gives_that_answer_too(tmp_path, family):
    source, export, clips, files = prepared(tmp_path, f"{family}Classification")
    wanted = [own[0] for own in pipeline_answers("audio-classification", source, clips)]
    assert export.manifest.results.verdict == "verified"
    assert_same_classes(table_of(export, *files, cpu=False), wanted, 5e-3)


@pytest.mark.parametrize(
    ("ending", "cpu"), [("Audio", True), ("Sequence", True), pytest.param("Audio", False, marks=pytest.mark.gpu)]
)
def test_a_model_that_silence_would_mislead_gets_each_window_at_its_own_length(tmp_path, ending, cpu):
    source = save_model(tmp_path / "m", "Wav2Vec2ForSequenceClassification", WAVEFORM, **SMALL)
    name = f"OwnFor{ending}Classification"
    (source / "modeling_own.py").write_text(FORGETS_THE_MASK.format(name))
    config = json.loads((source / "config.json").read_text())
    config |= {"architectures": [name], "auto_map": {"AutoModelForAudioClassification": f"modeling_own.{name}"}}
    (source / "config.json").write_text(json.dumps(config))
    clips, files = recordings(tmp_path)
    windows = [np.tile(clips[2], 10), clips[0]]
    soundfile.write(tmp_path / "long.wav", np.concatenate(windows), 16000, "FLOAT")
    wanted = pipeline_answers("audio-classification", source, [*clips, *windows])  # alone, no mask matters
    rows = table_of(converted(source, tmp_path, trust_code=True), *files, tmp_path / "long.wav", cpu=cpu)
    assert_same_classes(rows, [own[0] for own in wanted], 1e-3 if cpu else 5e-3)


def test_another_kind_of_spectrogram_is_refused_with_the_reason(tmp_path):
    source = save_model(tmp_path / "m", "ASTForAudioClassification", ("SeamlessM4TFeatureExtractor", {}), **TINY)
    with pytest.raises(UserError, match="kind of spectrogram"):
        open_model([source]).scan(Options())
