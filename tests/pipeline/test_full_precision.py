from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests import models
from tests.pipeline.converting import answers, convert, touchy
from trtstudio.measure.rounding import run_rewritten
from trtstudio.measure.tf32 import in_tf32
from trtstudio.rewrite.full_precision import to_full_precision
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import TensorSpec
from trtstudio.tune.tuner import Tuner


def test_every_kind_of_product_keeps_its_answers():
    def make(add, weight, x):
        x = add("conv", "Conv", x, weight(8, 2, 3, 3), weight(8), group=2, strides=[2, 2], pads=[1, 1, 0, 0])
        x = add("flat", "Flatten", add("up", "ConvTranspose", x, weight(8, 2, 2, 2), weight(2), strides=[2, 2]))
        x = add("gemm", "Gemm", x, weight(6, 128), weight(6), transB=1, alpha=0.5, beta=2.0)
        return {"y": add("dense", "MatMul", x, weight(6, 3))}

    model = models.graph_of([TensorSpec("x", "float32", (1, 4, 8, 8))], make)
    x = np.random.default_rng(0).normal(size=(1, 4, 8, 8)).astype(np.float32)
    wanted = answers(model, x=x)
    onnx.checker.check_model(to_full_precision(model), full_check=True)
    assert sum(node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul") for node in model.graph.node) == 12
    np.testing.assert_allclose(answers(model, x=x), wanted, atol=1e-4)


@pytest.fixture
def rounding_gpu(monkeypatch):
    """Stands in for a GPU's rounding, which cannot happen without one."""

    def measure(tuner, attempt, on_cpu=None):
        tuner.has_gpu = True
        with Model(attempt.folder, cpu=True, export_spec=tuner.export_spec) as model:
            got = run_rewritten(model, tuner.samples, in_tf32)
        comparison = tuner.reference_outputs.compare(got, 2e-2, "GPU", on_gpu=True)
        return replace(attempt, candidate=replace(attempt.candidate, comparison=comparison))

    monkeypatch.setattr(Tuner, "measure", measure)
    monkeypatch.setattr("trtstudio.measure.tf32._SHRINK", 1)


@pytest.mark.parametrize(("offset", "rebuilt"), [(0.5, False), (400, True)])
def test_only_a_model_that_rounding_harms_is_built_at_full_precision(tmp_path, rounding_gpu, offset, rebuilt):
    engine = convert(touchy(offset), tmp_path, precision="fp32").manifest.results.engine
    assert ("full precision" in engine.remark) == rebuilt
    assert engine.comparison.error < 1e-3


def gpu_that_is_off(monkeypatch, **shares):
    """Stands in for a GPU that gets each kind of engine wrong by a share. Gives the kinds, as they come to be built."""
    built = []

    def measure(tuner, attempt, on_cpu=None):
        tuner.has_gpu = True
        built.append(kind := "full" if "full precision" in attempt.candidate.remark else attempt.candidate.precision)
        with Model(attempt.folder, cpu=True, export_spec=tuner.export_spec) as model:
            exact = model.run_from_start(tuner.samples)
        got = [{name: (1 + shares[kind]) * array for name, array in run.items()} for run in exact]
        comparison = tuner.reference_outputs.compare(got, 2e-2, "GPU", on_gpu=True)
        return replace(attempt, candidate=replace(attempt.candidate, comparison=comparison))

    monkeypatch.setattr(Tuner, "measure", measure)
    return built


@pytest.mark.parametrize(("fp16_error", "kept"), [(0.015, "fp16"), (0.5, "fp32")])
def test_full_precision_is_built_only_once_fp16_has_lost(tmp_path, monkeypatch, fp16_error, kept):
    built = gpu_that_is_off(monkeypatch, fp32=0.015, full=0, fp16=fp16_error)
    monkeypatch.setattr("trtstudio.tune.fp16._passes", lambda *_: False)
    engine = convert(models.classifier(), tmp_path, timing=False).manifest.results.engine
    assert (engine.precision, "full precision" in engine.remark) == (kept, kept == "fp32")
    assert built[-1] == {"fp16": "fp16", "fp32": "full"}[kept] and "full" not in built[:-1]


def test_fp16_is_tried_where_the_gpu_gets_fp32_wrong_at_any_precision(tmp_path, monkeypatch):
    gpu_that_is_off(monkeypatch, fp32=0.2, full=0.2, fp16=0)
    results = convert(models.classifier(), tmp_path, timing=False).manifest.results
    assert (results.engine.precision, results.verdict) == ("fp16", "verified")
    assert results.candidates[0].comparison.outcome == "failed"


@pytest.mark.gpu
def test_full_precision_holds_on_the_gpu(tmp_path):
    results = convert(touchy(400, rows=256), tmp_path, precision="fp32", timing=False).manifest.results
    assert results.verdict == "verified" and results.engine.comparison.error < 1e-3
