import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests import models
from tests.readers.pytorch import kit
from trtstudio.app.examples import examples
from trtstudio.core import jobs, summary
from trtstudio.core.options import Options
from trtstudio.core.results import Candidate, Reference, Results, Timing
from trtstudio.ir.saving import save_model
from trtstudio.measure.peers import PeerInputs, time_originals
from trtstudio.pipeline import timing as time_stage
from trtstudio.pipeline.dispatch import perform
from trtstudio.pipeline.source import OriginalModel
from trtstudio.readers import open_model
from trtstudio.runtime.spec import ExportSpec
from trtstudio.sidecar import has_tensorflow

ENGINE = Timing("TensorRT", "Card", "fp16", 1, True, 2.0, 2.5, 100, True)
ON_CPU = replace(ENGINE, library="PyTorch", device="CPU (Chip, 8 threads)", precision="fp32", median_ms=40.0)
EAGER = replace(ON_CPU, device="Card", median_ms=9.0)
GRAPH = replace(EAGER, precision="fp16", method="a CUDA graph", median_ms=3.0)


def timed_against(monkeypatch, *timings):
    monkeypatch.setattr(time_stage, "time_originals", lambda *_: list(timings))
    results = Results("verified", Reference("PyTorch", True, 2, "rows"), (Candidate("fp16", timing=ENGINE),), 0)
    return time_stage.with_original_timings(results, ExportSpec((), (), ()), OriginalModel(None), {}, 0)


def test_the_speed_up_is_over_the_fastest_way_on_the_gpu_and_the_cpu_keeps_its_bar(monkeypatch):
    results = timed_against(monkeypatch, ON_CPU, EAGER, GRAPH)
    assert summary.speed_text(results) == "1.5 times faster than PyTorch FP16 with a CUDA graph on this GPU (Card)"
    assert [(row.timing, row.is_original) for row in summary.timing_rows(results)] == [
        *((timing, True) for timing in (ON_CPU, EAGER, GRAPH)),
        (ENGINE, False),
    ]
    assert not summary.speed_notes(results) and not summary.is_no_faster(results)


@pytest.mark.parametrize(
    ("timings", "said"),
    [
        ((ON_CPU, replace(GRAPH, median_ms=1.0)), "It is 2.0 times slower than PyTorch FP16 with a CUDA graph on this"),
        ((replace(ON_CPU, median_ms=0.5), GRAPH), "(Card), but 4.0 times slower than PyTorch FP32 on the CPU at"),
    ],
)
def test_an_engine_that_is_not_the_fastest_says_so(monkeypatch, timings, said):
    results = timed_against(monkeypatch, *timings)
    assert said in summary.headline(results) and summary.is_no_faster(results)


def test_with_the_cpu_alone_the_result_says_how_to_add_a_peer_on_the_gpu(monkeypatch):
    monkeypatch.delenv("TRTSTUDIO_ONNXRUNTIME_GPU", raising=False)
    results = timed_against(monkeypatch, ON_CPU)
    assert summary.speed_text(results) == "20 times faster on the Card than PyTorch FP32 on the CPU"
    assert "trtstudio add onnxruntime-gpu" in summary.speed_notes(results)[0]
    assert "trtstudio" not in summary.speed_notes(results, commands=False)[0]


@pytest.mark.slow
def test_tensorflow_times_its_own_graph_and_is_labelled_as_on_the_cpu(tmp_path):
    if not has_tensorflow():
        pytest.skip("no TensorFlow")
    graph = next(example for example in examples() if example.key == "segmenter")
    lowered = open_model(graph.files).lower(Options())
    save_model(lowered.model, tmp_path / "model.onnx")
    sample = {spec.name: np.ones(spec.opt_shape, spec.numpy_dtype) for spec in lowered.inputs}
    (timing,) = time_originals(lowered.original, tmp_path / "model.onnx", PeerInputs(sample, 1), 0, "Card")
    assert timing.label.startswith("TensorFlow 2.") and timing.device.startswith("CPU")
    assert 0 < timing.median_ms <= timing.p95_ms


def test_onnx_runtime_stands_in_and_a_provider_that_fell_back_to_the_cpu_is_never_called_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTSTUDIO_ONNXRUNTIME_GPU", sys.executable)
    save_model(models.classifier(), tmp_path / "model.onnx")
    inputs = PeerInputs({"image": np.ones((2, 16, 16, 3), np.float32)}, 2)
    (timing,) = time_originals(None, tmp_path / "model.onnx", inputs, 0, "Card")
    assert (timing.library.rsplit(" ", 1)[0], timing.device[:3], timing.batch) == ("ONNX Runtime", "CPU", 2)


def test_the_cuda_peer_needs_no_library_that_its_environment_lacks():
    script = (
        "import sys; known = {*sys.modules, *sys.stdlib_module_names, 'trtstudio', 'numpy'}; "
        "import trtstudio.sidecar, trtstudio.measure.onnxruntime_peer; "
        "print(*{name.split('.')[0] for name in sys.modules if name[0] != '_'} - known, end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", script], env=models.environment(), text=True) == ""


@pytest.mark.gpu
@pytest.mark.pytorch
def test_pytorch_is_timed_on_the_gpu_as_it_is_and_at_its_fastest(tmp_path):
    kit.make(
        tmp_path,
        """
        layers = [layer for _ in range(8) for layer in (nn.Conv2d(16, 16, 3, padding=1), nn.ReLU())]
        model = nn.Sequential(nn.Conv2d(3, 16, 3), *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4))
        torch.save(model.eval(), folder / "net.pt")
        """,
    )
    options = kit.options("1x3x32x32", preset="0-1", precision="fp16", batch=1, trust_code=True)
    results = perform(jobs.Convert((tmp_path / "net.pt",), tmp_path / "out", options)).manifest.results
    print(summary.headline(results), summary.timings_csv(results), sep="\n")
    on_cpu, plain = results.other_originals[:2]
    assert on_cpu.library.startswith("PyTorch") and not on_cpu.on_gpu
    assert (plain.device, plain.precision, plain.method) == (results.engine.timing.device, "fp32", "")
    assert results.original.device == plain.device and not results.lacks_gpu_peer
    assert any("CUDA graph" in timing.method for timing in results.originals)


@pytest.mark.gpu
@pytest.mark.skipif("TRTSTUDIO_ONNXRUNTIME_GPU" not in os.environ, reason="no ONNX Runtime for the GPU")
def test_onnx_runtime_is_timed_on_the_gpu_and_on_the_cpu(tmp_path):
    save_model(models.classifier(), tmp_path / "model.onnx")
    inputs = PeerInputs({"image": np.ones((2, 16, 16, 3), np.float32)}, 2)
    on_cpu, on_gpu, *_ = time_originals(None, tmp_path / "model.onnx", inputs, 0, "Card")
    assert (on_cpu.on_gpu, on_gpu.device, on_gpu.precision) == (False, "Card", "fp32")
