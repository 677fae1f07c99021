import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import soxr

from tests.runtime.datasets.echo_models import BATCH, Ran, averaging, echo, summing
from tests.runtime.special_models import planned
from trtstudio.runtime.datasets import sound
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import SizeRange, TensorSpec

RATE = 16000


def tones(seconds, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * 440 * time) + 0.2 * np.sin(2 * np.pi * (700 + 90 * time) * time)).astype("f4")


@pytest.fixture
def saved(tmp_path):
    def written(samples, rate=RATE, name="a.wav", subtype="FLOAT", **more):
        soundfile.write(tmp_path / name, samples, rate, subtype, **more)
        return tmp_path / name

    return written


@pytest.fixture
def second(tmp_path):
    return echo(tmp_path, BATCH, RATE)


def test_windows_have_their_time_and_the_last_is_padded(second, saved):
    samples = tones(2.2)
    ran, padded = Ran(second, saved(samples), sample_rate=RATE, hop=0.5), np.pad(samples, (0, RATE))
    assert ran.places("time") == [0, 0.5, 1, 1.5] and ran.places("frame") == [0, 1, 2, 3]
    assert np.array_equal(ran.given(), [padded[start : start + RATE] for start in (0, 8000, 16000, 24000)])
    assert Ran(second, saved(tones(2)), sample_rate=RATE).places("time") == [0, 1]
    assert Ran(second, saved(tones(0.01)), sample_rate=RATE).places("time") == [0]


def test_the_models_rate_is_asked_for_even_where_the_files_looks_right(tmp_path, second, saved):
    assert Ran(second, saved(tones(1))).question == ("sample_rate", "16000")
    assert Ran(second, saved(tones(2, 44100), 44100)).question == ("sample_rate", "16000")
    assert Ran(echo(tmp_path, BATCH, 144000), saved(tones(1, 48000), 48000)).question == ("sample_rate", "48000")
    assert "in Hz" in Ran(second, saved(tones(1)), sample_rate=16).reasons[0]


def test_an_input_for_the_rate_settles_it(tmp_path, saved):
    model = echo(tmp_path, inputs=[TensorSpec("x", "float32", (1, 8000)), TensorSpec("sr", "int64", ())], batched=False)
    assert "--set sr=" in Ran(model, saved(tones(2))).reasons[0]
    assert Ran(model, saved(tones(2)), values={"sr": "8000"}).places("time") == [0, 1]


@pytest.mark.parametrize(("rate", "hop"), [(44100, None), (8000, 0.0333), (96000, 0.7), (22051, None), (RATE, 0.7)])
def test_parts_leave_no_seams(tmp_path, saved, monkeypatch, rate, hop):
    monkeypatch.setattr(sound, "PART_SAMPLES", 9000)
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, int(6.1 * rate)).astype("f4")
    whole = np.pad(soxr.resample(samples, rate, RATE) if rate != RATE else samples, (0, 4000))
    model, path = echo(tmp_path, BATCH, 4000), saved(samples, rate)
    ran, step = Ran(model, path, sample_rate=RATE, hop=hop), (hop or 0.25) * RATE
    starts = [round(number * step) for number in range(len(ran.found))]
    assert ran.parts > 5 and not ran.skipped and starts[-2] + 4000 < 6.1 * RATE <= starts[-1] + max(step, 4000)
    assert np.abs(ran.given() - [whole[start : start + 4000] for start in starts]).max() < 1e-5
    rest = Ran(model, path, done=3, sample_rate=RATE, hop=hop)
    assert np.array_equal(rest.given(), ran.given()[rest.places("frame")[0] :])


def test_channels(tmp_path, second, saved):
    left = tones(1)
    both, options = np.stack([left, -left / 2], 1), {"sample_rate": RATE}
    assert np.allclose(Ran(second, saved(both), **options).given()[0], left / 4)
    assert np.array_equal(Ran(second, saved(both), channels=(1,), **options).given()[0], both[:, 1])
    assert np.array_equal(Ran(echo(tmp_path, BATCH, RATE, 2), saved(both), **options).given()[0], both)
    stereo = echo(tmp_path, BATCH, 2, RATE)
    assert np.array_equal(Ran(stereo, saved(both), **options).given()[0], both.T)
    assert np.array_equal(Ran(stereo, saved(left), **options).given()[0], [left, left])
    assert Ran(stereo, saved(np.tile(both, 2)), **options).question == ("channels", "0,1")


def test_an_int16_input_gets_the_files_own_numbers(tmp_path, saved):
    samples = np.random.default_rng(0).integers(-32768, 32768, 512, np.int16)
    ran = Ran(echo(tmp_path, 512, dtype="int16", batched=False), saved(samples, subtype="PCM_16"), sample_rate=RATE)
    assert np.array_equal(ran.given(), samples)


def test_a_free_length_takes_a_short_recording_whole(tmp_path, saved):
    model = echo(tmp_path, BATCH, SizeRange(100, 8000, 32000))
    assert np.array_equal(Ran(model, saved(tones(1.3)), sample_rate=RATE).given()[0], tones(1.3))
    assert Ran(model, saved(tones(3)), sample_rate=RATE).given().shape == (2, 32000)


@pytest.mark.parametrize(("samples", "last"), [(2300, 0.5), (2050, 0.25), (3000, 0.5)])
def test_no_silence_dilutes_the_last_window_of_a_model_that_takes_any_length(tmp_path, saved, samples, last):
    ran = Ran(averaging(tmp_path, SizeRange(100, 1000, 1000)), saved(np.full(samples, 0.5), 1000), sample_rate=1000)
    assert ran.places("time") == [0, 1, 2] and ran.given()[:, 0] == pytest.approx([0.5, 0.5, last])


def test_a_stateful_model_hears_each_window_once_and_in_order(tmp_path, saved, monkeypatch):
    monkeypatch.setattr(sound, "PART_SAMPLES", 2000)
    model, path = summing(tmp_path, 1, 500), saved(tones(1))
    assert np.allclose(Ran(model, path, sample_rate=RATE).given(), tones(1).reshape(-1, 500).cumsum(0), atol=1e-5)
    assert "Leave --hop out" in Ran(model, path, sample_rate=RATE, hop=0.01).reasons[0]


@pytest.mark.parametrize("shape", [(49, 10), (128, 1000, 1), (42,)])
def test_a_model_of_features_says_so(tmp_path, saved, shape):
    assert "not a waveform" in Ran(echo(tmp_path, BATCH, *shape), saved(tones(1))).reasons[0]


WRITERS = {
    **{f"{codec}.wav": f"ffmpeg -i IN -c:a pcm_{codec} OUT" for codec in ("u8", "s16le", "s24le", "s32le", "f64le")},
    "rf64.wav": "ffmpeg -i IN -rf64 always OUT",
    "surround.wav": "ffmpeg -i IN -af pan=4.0|c0=c0|c1=c0|c2=c0|c3=c0 OUT",
    "piped.wav": "ffmpeg -i IN -f wav -",
    "piped.flac": "ffmpeg -i IN -f flac -",
    **{f"a.{kind}": "ffmpeg -i IN OUT" for kind in ("flac", "aiff", "w64", "caf", "mp3", "ogg", "opus", "m4a")},
    "sox.wav": "sox IN -b 24 -c 2 OUT",
    "mulaw.wav": "sox IN -e mu-law OUT",
    "sox.aifc": "sox IN OUT",
    "sox.flac": "sox IN -r 96000 OUT",
}


def converted(source, name, line):
    if not shutil.which(line.split()[0]):
        pytest.skip(f"no {line.split()[0]}")
    words = [{"IN": source, "OUT": source.with_name(name)}.get(word, word) for word in line.split()]
    if piped := subprocess.run(words, check=True, capture_output=True).stdout:
        source.with_name(name).write_bytes(piped)
    return source.with_name(name)


@pytest.mark.parametrize("name", WRITERS)
def test_what_other_programs_write(second, saved, name):
    ran = Ran(second, converted(saved(tones(2.5, 44100), 44100, "in.wav"), name, WRITERS[name]), sample_rate=RATE)
    assert not ran.skipped and len(ran.found) == 3
    error = np.abs(ran.given().ravel()[:40000] - tones(2.5))[500:-500].mean()
    assert error < (0.02 if name.endswith(("mp3", "ogg", "opus", "m4a", "u8.wav", "mulaw.wav")) else 1e-4)


def test_an_mp3_that_does_not_state_its_length_is_read_to_its_end(second, saved):
    loud_then_quiet = np.pad(np.random.default_rng(0).uniform(-0.5, 0.5, 44100), (0, 8 * 44100 + 999))
    path = converted(saved(loud_then_quiet, 44100), "a.mp3", "ffmpeg -i IN -q:a 4 -write_xing 0 OUT")
    assert len(Ran(second, path, sample_rate=RATE).found) == 10


@pytest.mark.parametrize("kind", ["WAV", "RF64", "AIFF", "FLAC"])
def test_what_lies_before_a_cut_is_kept(second, saved, monkeypatch, kind):
    monkeypatch.setattr(sound, "PART_SAMPLES", RATE)
    path = saved(tones(10), name=f"a.{kind}", subtype="PCM_16", format=kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 55 // 100])
    ran = Ran(second, path, sample_rate=RATE)
    assert np.abs(ran.given()[:5].ravel() - tones(5)).max() < 1e-4
    assert len(ran.reasons) == 1 and "cut off or damaged after 5." in ran.reasons[0]


def test_a_wav_whose_recorder_died_before_it_wrote_the_length(second, saved):
    path = saved(tones(2), subtype="PCM_16")
    content = path.read_bytes()
    path.write_bytes(content[:4] + (36).to_bytes(4, "little") + content[8:40] + bytes(4) + content[44:])
    assert np.abs(Ran(second, path, sample_rate=RATE).given().ravel() - tones(2)).max() < 1e-4


def test_bad_recordings_name_their_cause(second, saved, tmp_path):
    (tmp_path / "text.wav").write_text("no sound")
    (tmp_path / "text.mp3").write_text("no sound")
    paths = tmp_path / "text.wav", tmp_path / "text.mp3", saved(tones(0), name="none.wav")
    assert ["holds no sound" in reason for reason in Ran(second, *paths, sample_rate=RATE).reasons] == [True] * 3
    samples = tones(3)
    samples[20000], samples[40000] = np.nan, 30000
    ran = Ran(second, saved(samples), sample_rate=RATE)
    assert ran.places("time") == [0] and [reason[:16] for reason in ran.reasons] == [
        "a.wav, at 1.00 s",
        "a.wav, at 2.00 s",
    ]


def test_a_model_that_takes_wav_bytes_hears_long_recordings_at_other_rates(corpus, tmp_path, saved):
    reference = np.load(corpus / "tensorflow" / "kws_ds_cnn_s.npz")
    (tmp_path / "clip.wav").write_bytes(reference["in_0"].tobytes())
    clip = soundfile.read(tmp_path / "clip.wav", dtype="float32")[0]
    plan = planned([shutil.copy(corpus / "tensorflow" / "kws_ds_cnn_s.pb", tmp_path / "kws.pb")])

    def scores(ran):
        assert not ran.reasons
        return np.concatenate([found.outputs["labels_softmax"] for found in ran.found])

    with Model(plan.folder, cpu=True, export_spec=plan.export_spec) as model:
        assert np.allclose(scores(Ran(model, tmp_path / "clip.wav")), reference["out_0"], atol=1e-4)
        long = np.concatenate([tones(1), np.pad(clip, (0, RATE - len(clip))), tones(0.5)])
        assert np.allclose(scores(Ran(model, saved(long)))[1], reference["out_0"], atol=1e-4)
        other = saved(soxr.resample(long, RATE, 44100), 44100, "a.flac", "PCM_24")
        assert Ran(model, other).question == ("sample_rate", "16000")
        assert np.allclose(scores(Ran(model, other, sample_rate=RATE))[1], reference["out_0"], atol=0.05)
