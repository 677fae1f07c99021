"""An engine for Turing holds nothing that TensorRT-RTX gets wrong there."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest

from tests import models
from tests.readers.darknet.kit import detector
from trtstudio.build import turing
from trtstudio.build.engine import BuildError, ParsedNetwork, build_engine
from trtstudio.build.targets import BuildSettings
from trtstudio.core.jobs import Check, Convert
from trtstudio.core.options import Options
from trtstudio.core.results import Candidate, Comparison
from trtstudio.pipeline.check import check
from trtstudio.pipeline.convert import convert
from trtstudio.rewrite.fp16 import to_fp16
from trtstudio.runtime import flavours
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.runners.onnxruntime import OnnxRunner
from trtstudio.runtime.runners.tensorrt import EngineRunner
from trtstudio.runtime.spec import TensorSpec
from trtstudio.tune import search
from trtstudio.tune.tuner import BuiltCandidate

TURING = BuildSettings(target="turing")


def single(op_type, *shapes, **attributes):
    specs = [TensorSpec(f"x{number}", "float32", shape) for number, shape in enumerate(shapes)]
    model = models.graph_of(specs, lambda add, _, *given: {"y": add("it", op_type, *given, **attributes)})
    rng = np.random.default_rng(0)
    return model, {spec.name: rng.standard_normal(spec.shape, np.float32) for spec in specs}


def lacking(model, settings=BuildSettings()):  # noqa: B008
    return list(turing.unsupported(flavours.load("rtx").api, ParsedNetwork(model, settings)._network.layers()))


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes"),
    [
        ("MatMul", [(3, 4), (4, 5)], {}),
        ("MatMul", [(2, 1, 3, 4), (6, 4, 5)], {}),
        ("MatMul", [(4,), (4, 5)], {}),
        ("MatMul", [(2, 3, 4), (4,)], {}),
        ("Gemm", [(3, 4), (4, 5)], {}),
        ("Gemm", [(4, 3), (5, 4), (5,)], {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 3.0}),
    ],
)
def test_a_product_becomes_a_sum_with_the_same_answer(op_type, shapes, attributes):
    model, inputs = single(op_type, *shapes, **attributes)
    changed = turing.without_fp32_products(copy.deepcopy(model))
    expected, got = (OnnxRunner(graph.SerializeToString()).run(inputs)["y"] for graph in (model, changed))
    np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)
    assert lacking(model) and not lacking(changed)
    assert build_engine(model, settings=TURING)


def test_an_fp16_product_stays_a_product():
    half = to_fp16(single("MatMul", (3, 4), (4, 5))[0])
    assert turing.without_fp32_products(copy.deepcopy(half)) == half and not lacking(half)


@pytest.mark.parametrize(
    ("model", "what"),
    [
        (single("Einsum", (3, 4), (4, 5), equation="ij,jk->ik")[0], "FP32 matrix products"),
        (single("Conv", (1, 2, 4, 4, 4), (3, 2, 1, 1, 1))[0], "3-D convolutions"),
        (to_fp16(single("Conv", (1, 2, 4, 4, 4), (3, 2, 1, 1, 1))[0]), "3-D convolutions"),
    ],
)
def test_what_cannot_be_rewritten_is_refused_by_its_node(model, what):
    with pytest.raises(BuildError, match=f"no {what} on Turing") as refusal:
        build_engine(model, settings=TURING)
    assert {complaint.node for complaint in refusal.value.complaints} == {"it"}


@pytest.mark.parametrize("op_type", ["Conv", "LSTM"])
def test_it_is_explained_and_left_to_the_cpu(tmp_path, op_type):
    def make(add, weight, x):
        x = add("flat", "Conv", x, weight(32, 32, 3, 3), pads=[1, 1, 1, 1])
        if op_type == "Conv":
            return {"y": add("deep", "Conv", add("widen", "Unsqueeze", x, np.int64([2])), weight(1, 32, 1, 1, 1))}
        steps = add("steps", "ReduceMean", x, np.int64([3]), keepdims=0)
        return {"y": add("deep", "LSTM", steps, weight(1, 16, 96), weight(1, 16, 4), hidden_size=4)}

    file = models.saved(models.graph_of([TensorSpec("x", "float32", (1, 32, 96, 96))], make), tmp_path)
    inspection = check(Check((file,), Options(target="turing", raw=True)))
    (problem,) = inspection.problems
    assert "on Turing cards" in str(problem) and "deep" in str(problem)


def test_an_fp16_detector_is_one_engine_with_no_fp32_product(tmp_path):
    options = Options(target="turing", precision="fp16", timing=False)
    export = convert(Convert(tuple(detector(tmp_path)), tmp_path / "export", options))
    (segment,) = export.manifest.export_spec.segments
    assert segment.engine and export.manifest.results.engine.precision == "fp16"
    graph = export.folder / segment.graph
    assert lacking(graph) and not lacking(graph, TURING)


@pytest.mark.parametrize(
    ("target", "compiles", "at_full_precision", "kept"),
    [
        ("turing", True, "failed", "fp16"),
        ("turing", True, "passed", "fp16"),
        ("rtx", False, "failed", "fp16"),
        ("rtx", True, "failed", "fp16"),
        ("rtx", True, "passed", "fp32"),
    ],
)
def test_fp16_is_skipped_only_where_fp32_shows_a_want_of_digits(
    monkeypatch, tmp_path, target, compiles, at_full_precision, kept
):
    def judged(precision, outcome):
        return BuiltCandidate(Candidate(precision, comparison=Comparison(outcome, "T4", True, 0.01, ())), tmp_path)

    fp32 = judged("fp32", "failed") if compiles else BuiltCandidate(Candidate("fp32"))
    best = judged("fp32", "passed") if at_full_precision == "passed" else fp32
    monkeypatch.setattr(search, "most_accurate", lambda *_: best)
    monkeypatch.setattr(search, "try_fp16", lambda *_: [judged("fp16", "passed")])
    monkeypatch.setattr(search, "measure_fp32", lambda *_: fp32)
    tuner = SimpleNamespace(settings=BuildSettings(target=target), has_gpu=True, timing=True, judge=None)
    _, chosen = search.search(tuner, Options(), SimpleNamespace(kind="generated"), fp32, None)
    assert chosen.candidate.precision == kept


@pytest.mark.gpu
def test_tensorrt_does_not_make_a_product_of_the_sum_again():
    model, inputs = single("MatMul", (64, 256), (256, 128))
    with EngineRunner(build_engine(turing.without_fp32_products(model)), open_gpu()) as runner:
        # A product would run in TF32, whose error here is about 1e-2.
        np.testing.assert_allclose(runner.run(inputs)["y"], inputs["x0"] @ inputs["x1"], atol=3e-4)
        layers = runner.engine.create_engine_inspector().get_engine_information(
            runner.trt.api.LayerInformationFormat.JSON
        )
    assert "gemm" not in layers.lower()
