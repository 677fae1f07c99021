import numpy as np
import onnx
import pytest

from tests import models
from tests.pipeline.converting import answers, convert, rows_file
from trtstudio.build.targets import BuildSettings
from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.core.options import Options
from trtstudio.measure.ranges import histograms
from trtstudio.pipeline.dispatch import perform
from trtstudio.rewrite.fp16 import fp16_nodes, to_fp16
from trtstudio.rewrite.quantize import calibrated_tensors, to_int8
from trtstudio.runtime.reference import read_reference
from trtstudio.runtime.runners.onnxruntime import OnnxRunner
from trtstudio.runtime.spec import TensorSpec
from trtstudio.tune.fp16 import at_fault
from trtstudio.tune.int8 import takes_int8


def weight_types(file):
    return {weight.data_type for weight in onnx.load(file).graph.initializer if len(weight.dims) > 1}


def test_with_the_users_samples_auto_keeps_fp16(tmp_path):
    export = convert(models.classifier(), tmp_path, preset="0-1", samples=(models.images(tmp_path / "photos", 6),))
    results = export.manifest.results
    assert [candidate.precision for candidate in results.candidates] == ["fp32", "fp16", "int8"]
    assert (results.verdict, results.engine.precision) == ("checked", "fp16")
    assert 1e-5 < results.engine.comparison.error < 1e-2
    assert results.engine.comparison.outputs[0].remark == "same top class on 6 of 6"
    assert weight_types(export.folder / "model.onnx") == {onnx.TensorProto.FLOAT16}
    assert weight_types(export.folder / "baseline/model.onnx") == {onnx.TensorProto.FLOAT}


def test_an_overflow_comes_out_mixed_with_its_layers_named(tmp_path):
    results = convert(models.overflowing(), tmp_path, samples=rows_file(tmp_path), overflow="fp32").manifest.results
    assert (results.verdict, results.engine.precision) == ("checked", "mixed")
    assert set(results.engine.fp32_nodes) == {"blow_up", "relu2", "calm_down"}
    assert results.candidates[1].comparison.outcome == "failed"


def test_lost_digits_are_traced_to_their_layers(tmp_path):
    results = convert(models.cancelling(), tmp_path, precision="fp16", samples=rows_file(tmp_path)).manifest.results
    assert (results.verdict, results.engine.precision) == ("checked", "mixed")
    assert set(results.engine.fp32_nodes) == {"lift", "keep", "lower"}


def test_the_search_finds_scattered_faults_in_few_trials():
    trials = []
    found = at_fault([str(number) for number in range(200)], lambda kept: trials.append(1) or kept >= {"7", "150"})
    assert found == {"7", "150"}
    assert len(trials) < 35


def test_sizes_indices_and_extreme_constants_stay_in_fp32():
    def make(add, weight, ids):
        whole = add("to_ids", "Cast", add("shift", "Add", ids, np.float32(3000)), to=onnx.TensorProto.INT64)
        x = add("dense", "MatMul", add("embed", "Gather", weight(5000, 8), whole), weight(8, 8))
        return {"y": add("squash", "Tanh", add("epsilon", "Add", add("relu", "Relu", x), np.float32(1e-12)))}

    model = models.graph_of([TensorSpec("ids", "float32", (1, 4))], make)
    assert fp16_nodes(model)[:3] == ["dense", "relu", "squash"]
    onnx.checker.check_model(to_fp16(model), full_check=True)
    ids = np.float32([[1, 3, 5, 7]])
    np.testing.assert_allclose(answers(to_fp16(model, imitate=True), ids=ids), answers(model, ids=ids), atol=1e-3)


def test_int8_is_never_calibrated_on_noise(tmp_path):
    with pytest.raises(UserError, match="your own samples"):
        convert(models.classifier(), tmp_path, precision="int8")


def test_the_quantised_graph_is_close_but_not_the_same():
    model = models.classifier()
    data = [{"image": np.random.default_rng(seed).random((8, 16, 16, 3), np.float32)} for seed in range(3)]
    wanted = answers(model, **data[0])
    sizes = histograms(model, calibrated_tensors(model), data[1:])
    to_int8(model, {name: own.range("percentile") for name, own in sizes.items()})
    onnx.checker.check_model(model, full_check=True)
    assert [weight.data_type for weight in model.graph.initializer if len(weight.dims) > 1] == [
        onnx.TensorProto.INT8
    ] * 3
    assert 1e-4 < np.abs(OnnxRunner(model.SerializeToString()).run(data[0])["classes"] - wanted).max() < 3e-2


def test_int8_builds_or_says_what_it_needs(tmp_path):
    samples = (models.images(tmp_path / "photos", 12),)
    options = {"precision": "int8", "preset": "0-1", "samples": samples, "keep_samples": True}
    if not takes_int8(BuildSettings()):
        with pytest.raises(UserError, match=r"TensorRT-RTX 1\.7 or later"):
            convert(models.classifier(), tmp_path, **options)
        return
    export = convert(models.classifier(), tmp_path, **options)
    assert (export.manifest.results.verdict, export.manifest.results.engine.precision) == ("checked", "int8")
    assert len(read_reference(export.folder)[0]) == 3  # those that calibration did not see


def test_int8_of_a_trained_model(tmp_path, corpus):
    if not takes_int8(BuildSettings()):
        pytest.skip("this TensorRT has no INT8")
    digits = np.load(corpus / "keras/lenet_theano.npz")["in_0"]
    moved = [np.roll(digits, (down, across), (2, 3)) for down in (-2, 0, 2) for across in (-2, 0, 2)]
    np.save(tmp_path / "digits.npy", np.concatenate(moved))
    options = Options(precision="int8", samples=(tmp_path / "digits.npy",))
    results = perform(jobs.Convert((corpus / "keras/lenet_theano.h5",), tmp_path / "out", options)).manifest.results
    assert (results.verdict, results.engine.precision) == ("checked", "int8")
    assert weight_types(tmp_path / "out/model.onnx") == {onnx.TensorProto.INT8}
