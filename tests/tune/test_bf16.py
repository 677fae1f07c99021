from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests import models
from tests.pipeline.converting import answers, convert, rows_file
from tests.tune.graphs import huge_sums, pictures
from trtstudio.build.engine import BuildError, ParsedNetwork, build_engine
from trtstudio.build.targets import BuildSettings
from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.core.options import Options
from trtstudio.export.folder import read_export
from trtstudio.pipeline import engines
from trtstudio.pipeline.dispatch import perform
from trtstudio.rewrite.bf16 import to_bf16
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import TensorSpec


def layer_types(graph, *kinds):
    """As TensorRT will run them."""
    network = ParsedNetwork(graph, BuildSettings())
    return [layer.get_output(0).dtype.name for layer in network._network.layers() if layer.type.name in kinds]


def test_the_graph_is_valid_and_rounds_on_the_cpu_as_bf16_does():
    def rounded(values):
        return values.astype(ml_dtypes.bfloat16).astype(np.float32)

    x, weights = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32) * np.float32(1e5)
    model = models.graph_of(
        [TensorSpec("x", "float32", (8, 8))], lambda add, _, x: {"y": add("it", "MatMul", x, weights)}
    )
    onnx.checker.check_model(to_bf16(model), full_check=True)
    np.testing.assert_array_equal(answers(model, x=x), rounded(rounded(x) @ rounded(weights)))


def test_tensorrt_gets_bf16_layers_and_fp32_for_those_that_it_refuses():
    def make(add, weight, x):
        x = add("swish", "HardSwish", add("conv", "Conv", x, weight(8, 8, 3, 3), weight(8)))
        x = add("grow", "Resize", add("up", "ConvTranspose", x, weight(8, 8, 3, 3)), "", np.float32([1, 1, 2, 2]))
        return {"y": add("dense", "MatMul", x, weight(16, 4))}

    model = to_bf16(models.graph_of([TensorSpec("x", "float32", (1, 8, 8, 8))], make))
    kinds = "CONVOLUTION", "DECONVOLUTION", "RESIZE", "MATRIX_MULTIPLY"
    assert layer_types(model, *kinds) == ["BF16", "FLOAT", "BF16", "BF16"]
    assert build_engine(model)
    with pytest.raises(BuildError, match="no BF16 on Turing"):
        build_engine(model, settings=BuildSettings(target="turing"))


def test_layers_that_overflow_run_in_bf16_and_the_export_runs_on_the_cpu(tmp_path):
    samples = pictures(tmp_path)
    convert(huge_sums(), tmp_path, samples=samples)
    export = read_export(tmp_path / "out")
    results, x = export.manifest.results, np.load(samples[0])["x"][:1]
    assert (results.verdict, results.engine.precision) == ("checked", "mixed_bf16")
    assert results.engine.bf16_nodes == ("up", "relu2", "down")
    assert layer_types(export.folder / "model.onnx", "CONVOLUTION") == ["HALF", "BF16", "BF16", "HALF"]
    with Model(export.folder, cpu=True) as model:
        np.testing.assert_allclose(model.run({"x": x})["y"], answers(huge_sums(), x=x), rtol=1e-2)
    assert results.engine.picked(Options()) == Options(precision="fp16", overflow="bf16")


@pytest.mark.parametrize("options", [{"overflow": "fp32"}, {"target": "turing"}])
def test_fp32_mends_an_overflow_where_bf16_is_not_wanted_or_not_there(tmp_path, options):
    results = convert(huge_sums(), tmp_path, precision="fp16", samples=pictures(tmp_path), **options).manifest.results
    assert [candidate.precision for candidate in results.candidates] == ["fp16", "mixed"]
    assert results.verdict == "checked"


def test_bf16_that_changes_the_answers_gives_way_to_fp32(tmp_path):
    def make(add, weight, x):
        x = add("lift", "Add", add("first", "MatMul", x, weight(64, 64, gain=100)), np.float32(1e5))
        return {
            "y": add(
                "last", "MatMul", add("relu", "Relu", add("lower", "Sub", add("size", "Abs", x), 1e5)), weight(64, 8)
            )
        }

    model = models.graph_of([TensorSpec("x", "float32", (1, 64))], make)
    results = convert(model, tmp_path, precision="fp16", samples=rows_file(tmp_path)).manifest.results
    assert (results.verdict, results.engine.precision) == ("checked", "mixed")
    assert (results.candidates[-1].precision, results.candidates[-1].comparison.outcome) == ("mixed_bf16", "failed")


def test_a_bf16_export_falls_back_to_fp32_on_a_turing_card(tmp_path, monkeypatch):
    def open_model(folder, export_spec, _):
        model = Model(folder, cpu=True, export_spec=export_spec)
        model.gpu = SimpleNamespace(name="T4")
        return model

    export = convert(huge_sums(), tmp_path, precision="bf16", samples=pictures(tmp_path), batch=1)
    assert export.manifest.results.engine.precision == "bf16"
    monkeypatch.setattr(engines, "load", lambda *_: None)
    monkeypatch.setattr(engines, "settings_for", lambda _: BuildSettings(target="turing"))
    monkeypatch.setattr(engines, "open_model", open_model)
    results = perform(jobs.Verify(export.folder)).manifest.results
    assert (results.verdict, results.engine.precision) == ("verified", "fp32")


def test_bf16_is_refused_for_turing_in_plain_words(tmp_path):
    with pytest.raises(UserError, match="from Ampere"):
        convert(huge_sums(), tmp_path, precision="bf16", target="turing")


@pytest.mark.gpu
def test_each_way_to_mend_an_overflow_is_verified_and_timed(tmp_path):
    results = convert(huge_sums(), tmp_path, precision="fp16", samples=pictures(tmp_path), batch=1).manifest.results
    assert [candidate.precision for candidate in results.candidates] == ["fp16", "mixed", "mixed_bf16", "bf16"]
    for candidate in results.candidates[1:]:
        assert candidate.comparison.verdict == "verified" and candidate.timing.precision == candidate.precision
    assert results.candidates[-1].comparison.error > results.candidates[1].comparison.error
