import importlib.util
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests import models
from tests.pipeline.converting import answers, convert, rows_file
from trtstudio.build.engine import build_engine
from trtstudio.core import summary
from trtstudio.export.folder import read_export
from trtstudio.runtime.copying import LARGE_BYTES
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.errors import UserError
from trtstudio.runtime.manifest import checksum, sha256
from trtstudio.runtime.model import Model
from trtstudio.runtime.runners.tensorrt import EngineRunner
from trtstudio.runtime.spec import SizeRange, TensorSpec

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["cuda-bindings", "pycuda"])
def cuda(request):
    if request.param == "pycuda" and not importlib.util.find_spec("pycuda"):
        pytest.skip("PyCUDA is not installed")
    return request.param


def made_elsewhere(model, folder, *flags):
    done = models.command(
        "convert", models.saved(model, folder), "-o", folder / "out", *flags, CUDA_VISIBLE_DEVICES="-1"
    )
    assert done.returncode == 0, done.stderr
    return folder / "out"


def test_both_precisions_are_verified_and_timed_against_the_original(tmp_path, cuda):
    file = models.saved(models.classifier(), tmp_path)
    done = models.command("convert", file, "-o", tmp_path / "out", "--batch", "1:4:16", "--cuda", cuda)
    assert done.returncode == 0, done.stderr
    manifest = read_export(tmp_path / "out").manifest
    results, (card,) = manifest.results, manifest.verified_on
    original, *engines = summary.timing_rows(results)
    assert results.verdict == "verified"
    assert original.timing.device.startswith("CPU") and original.timing.label.startswith("ONNX Runtime")
    assert [(row.timing.precision, row.timing.device, row.timing.batch) for row in engines] == [
        ("fp32", card, 4),
        ("fp16", card, 4),
    ]
    assert all(0 < row.timing.median_ms <= row.timing.p95_ms and row.error < 2e-2 for row in engines)
    assert [timing.batch for timing in results.sweep] == [1, 2, 4, 8, 16]
    assert {"conv1", "conv2"} <= {node for layer in results.layer_times for node in layer.nodes}
    assert card in done.stdout and card in (tmp_path / "out/report.html").read_text()


def test_verify_and_bench_finish_an_export_made_with_no_gpu(tmp_path, cuda):
    folder = made_elsewhere(models.classifier(), tmp_path)
    assert read_export(folder).manifest.results.verdict == "checked"
    assert models.command("verify", folder, "--cuda", cuda).stdout.startswith("Verified")
    assert models.command("bench", folder, "--cuda", cuda).returncode == 0
    results = read_export(folder).manifest.results
    assert results.original and results.engine.timing and not summary.left_to_do(results)


def resealed(folder, engine):
    """The export with another engine that its manifest vouches for, as a faulty builder would leave it."""
    (folder / "model.engine").write_bytes(engine)
    manifest = json.loads((folder / "manifest.json").read_text())
    for own in manifest["files"]:
        if own["name"] == "model.engine":
            own.update(sha256=sha256(folder / "model.engine"), size=len(engine))
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksum": checksum(manifest)}))
    return folder


def test_a_wrong_engine_never_answers_and_fp32_takes_its_place(tmp_path):
    (tmp_path / "other").mkdir()
    other = made_elsewhere(models.cancelling(), tmp_path / "other")
    folder = resealed(made_elsewhere(models.overflowing(), tmp_path), (other / "model.engine").read_bytes())
    with pytest.raises(UserError, match="trtstudio verify"):
        Model(folder)
    done = models.command("verify", folder)
    assert done.stdout.startswith("Verified") and "took the place" in done.stderr
    data = np.random.default_rng(0).random((1, 64), np.float32)
    with Model(folder) as model:
        np.testing.assert_allclose(model.run({"x": data})["y"], answers(models.overflowing(), x=data), atol=5e-3)


def test_an_engine_that_does_not_load_is_rebuilt(tmp_path):
    folder = made_elsewhere(models.classifier(), tmp_path)
    engine = (folder / "model.engine").read_bytes()[:2000]
    done = models.command("verify", resealed(folder, engine))
    assert done.stdout.startswith("Verified") and "was built for" in done.stderr, done.stderr
    assert (folder / "earlier-engines/model.engine").read_bytes() == engine


def test_run_py_runs_the_engine_away_from_the_project(tmp_path, cuda):
    model = models.classifier()
    away = shutil.move(made_elsewhere(model, tmp_path), tmp_path / "far away")
    data = np.random.default_rng(0).random((1, 16, 16, 3), np.float32)
    np.save(tmp_path / "x.npy", data)
    start = "import runpy, sys; sys.modules['trtstudio'] = sys.modules['onnxruntime'] = None; sys.path.insert(0, '.'); "
    call = [sys.executable, "-c", start + "runpy.run_path('run.py')", "--cuda", cuda, tmp_path / "x.npy"]
    done = subprocess.run(call, cwd=away, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "NVIDIA" in done.stdout
    printed = np.fromstring(done.stdout.split(": ")[-1].strip("[]\n"), sep=" ")
    np.testing.assert_allclose(printed, answers(model, image=data)[0], atol=5e-3)


def test_changing_shapes_and_streaming_keep_each_answer_with_its_input(tmp_path):
    model = models.classifier()
    export = convert(model, tmp_path, batch=SizeRange(1, 4, 8), precision="fp32", timing=False)
    rng = np.random.default_rng(0)
    inputs = [{"image": rng.random((rows, 16, 16, 3), np.float32)} for rows in [4] * 7 + [1, 8, 8, 8, 8, 8, 19, 4]]
    with Model(export.folder) as runner:
        for got in ([runner.run(given) for given in inputs], list(runner.stream(inputs))):
            for given, outputs in zip(inputs, got, strict=True):
                np.testing.assert_allclose(outputs["classes"], answers(model, **given), atol=5e-3)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_input_arrives_whole(tmp_path, cuda, order):
    spec = TensorSpec("x", "float32", (1, 1001, 1001))
    model = models.graph_of([spec], lambda add, _, x: {"y": add("negate", "Neg", x)})
    inputs = [{"x": np.random.default_rng(seed).random(spec.shape, np.float32).copy(order)} for seed in range(8)]
    assert inputs[0]["x"].nbytes > LARGE_BYTES
    with EngineRunner(build_engine(model), open_gpu(library=cuda)) as runner:
        for got in ([runner.run(given) for given in inputs], list(runner.stream(inputs))):
            for given, outputs in zip(inputs, got, strict=True):
                np.testing.assert_array_equal(outputs["y"], -given["x"])


def test_streams_and_single_runs_that_take_turns_keep_their_own_answers(cuda):
    model = models.graph_of([TensorSpec("x", "float32", (1, 4))], lambda add, _, x: {"y": add("negate", "Neg", x)})
    inputs = [{"x": np.full((1, 4), number, np.float32)} for number in range(24)]
    with EngineRunner(build_engine(model), open_gpu(library=cuda)) as runner:
        turns = zip(runner.stream(inputs[:8]), runner.stream(inputs[8:16]), map(runner.run, inputs[16:]), strict=True)
        assert [[-own["y"][0, 0] for own in turn] for turn in turns] == [[n, n + 8, n + 16] for n in range(8)]
        next(unfinished := runner.stream(inputs))
    with pytest.raises(UserError, match="closed"):
        next(unfinished)


def test_the_first_run_at_a_shape_keeps_its_turn_between_the_copies(cuda):
    spec = TensorSpec("x", "float32", (SizeRange(1, 8, 8), 1024, 1024))
    model = models.graph_of([spec], lambda add, _, x: {"y": add("negate", "Neg", x)})
    rng = np.random.default_rng(0)
    inputs = [{"x": rng.random((rows, 1024, 1024), np.float32)} for rows in [7, 8] * 6]
    with EngineRunner(build_engine(model, [spec]), open_gpu(library=cuda)) as runner:
        for got in ([runner.run(given) for given in inputs], list(runner.stream(inputs))):
            for given, outputs in zip(inputs, got, strict=True):
                np.testing.assert_array_equal(outputs["y"], -given["x"])


def test_a_long_folder_streams_through_either_library(tmp_path, cuda):
    photos = models.images(tmp_path / "photos", 11)
    folder = made_elsewhere(models.classifier(), tmp_path, "--preset", "0-1", "--batch", "2")
    for name, flags in (("gpu.npz", ["--cuda", cuda]), ("cpu.npz", ["--cpu"])):
        assert models.command("run", folder, photos, "-o", tmp_path / name, *flags).returncode == 0
    np.testing.assert_allclose(*(np.load(tmp_path / name)["classes"] for name in ("gpu.npz", "cpu.npz")), atol=5e-3)


@pytest.mark.parametrize(("make", "culprit"), [(models.overflowing, "blow_up"), (models.cancelling, "lift")])
def test_fp16_faults_come_out_mixed_and_verified(tmp_path, make, culprit):
    options = {"precision": "fp16", "overflow": "fp32", "timing": False}
    results = convert(make(), tmp_path, samples=rows_file(tmp_path), **options).manifest.results
    assert (results.verdict, results.engine.precision) == ("verified", "mixed")
    assert culprit in results.engine.fp32_nodes and "last" not in results.engine.fp32_nodes


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_precision_that_does_not_compile_is_never_exported(tmp_path, precision):
    """TensorRT-RTX 1.6 builds this form of Mish in FP16, and then finds no kernel for it on an H200."""

    def make(add, weight, x):
        x = add("first", "Conv", x, weight(512, 512, 3, 3), pads=[1] * 4)
        x = add("conv", "Conv", x, weight(256, 512, 1, 1), weight(256))
        gate = add("gate", "Sigmoid", x)
        part = add("part", "Mul", gate, add("rest", "Sub", 2.0, gate))
        x = add("mish", "Mul", x, add("ratio", "Div", part, add("whole", "Sub", 2.0, part)))
        return {"y": add("pool", "MaxPool", x, kernel_shape=[5, 5], pads=[2] * 4)}

    model = models.graph_of([TensorSpec("x", "float32", (1, 512, 13, 13))], make)
    assert convert(model, tmp_path, precision=precision, timing=False).manifest.results.verdict == "verified"


def test_a_split_is_verified_and_timed_by_segment(tmp_path):
    results = convert(models.needing_a_split(), tmp_path).manifest.results
    assert results.verdict == "verified"
    assert [timing.device.startswith("CPU") for timing in results.segment_times] == [False, True, False]


def test_the_memory_limit_is_added_up_before_allocating(tmp_path, cuda):
    folder = made_elsewhere(models.classifier(), tmp_path, "--batch", "512")
    done = models.command("verify", folder, "--memory-limit", "1", "--cuda", cuda)
    assert done.returncode == 1 and "the limit is 1.0 MB" in done.stderr


FILL = """
import sys
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.errors import OutOfGpuMemory
stream, size = open_gpu().stream(), 1 << 33
while size >= 1 << 24:
    try:
        stream.allocate(size)
    except OutOfGpuMemory:
        size >>= 1
print("full", flush=True)
sys.stdin.read()
"""


@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="it would starve the tests beside it")
def test_a_card_that_another_program_has_filled_gets_its_message(tmp_path, cuda):
    folder = made_elsewhere(models.classifier(), tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FILL], env=models.environment(), **pipes) as hog:
        assert hog.stdout.readline() == b"full\n"
        for call in (["verify", folder], ["convert", tmp_path / "model.onnx", "-o", tmp_path / "again"]):
            done = models.command(*call, "--cuda", cuda)
            assert done.returncode == 1 and "The GPU has no memory left" in done.stderr, done.stderr
    assert not (tmp_path / "again").exists()
