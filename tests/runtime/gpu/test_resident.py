"""Large batches, and arrays that are on the GPU already."""

import copy
import gc
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from tests import models
from tests.pipeline.converting import convert
from trtstudio.runtime.errors import UserError
from trtstudio.runtime.gpu_arrays import GpuArray, adopted, is_on_gpu, layout_at
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import SizeRange, TensorSpec

SHAPE = (3, 128, 128)


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, *SHAPE), np.float32)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Its mask is the largest of a pixel's negated channels."""

    def layers(add, _, x):
        return {"mask": add("negate", "Neg", x), "top": add("top", "GlobalMaxPool", x)}

    graph = models.graph_of([TensorSpec("x", "float32", (SizeRange(1, 1, 32), *SHAPE))], layers)
    options = {"task": "segment", "batch": SizeRange(1, 1, 32), "precision": "fp32", "timing": False}
    return convert(graph, tmp_path_factory.mktemp("resident"), **options).folder


@pytest.fixture(scope="module")
def model(export):
    with Model(export) as opened:
        yield opened


def test_both_protocols_give_the_same_address_and_keep_the_owner():
    owner = np.arange(12, dtype=np.int32).reshape(3, 4)
    array = GpuArray(layout_at(owner.ctypes.data, (3, 4), "<i4", owner), 1)
    assert is_on_gpu(array) and not is_on_gpu(owner) and not is_on_gpu([1])
    for given in (array, SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)):
        taken = adopted("x", given)
        assert (taken.address, taken.shape, taken.dtype) == (owner.ctypes.data, (3, 4), np.int32)
    with pytest.raises(UserError, match="contiguous"):
        adopted("x", GpuArray(layout_at(owner.ctypes.data, (4, 3), "<i4", owner, (4, 16)), 0))


@pytest.mark.parametrize("read", [np.asarray, pickle.dumps, copy.deepcopy])
def test_an_array_on_the_gpu_is_never_read_on_the_host(read):
    with pytest.raises(UserError, match="Bring it back first"):
        read(GpuArray(rows(1), 0))


def test_masks_come_as_classes_on_the_cpu_too(export):
    with Model(export, cpu=True) as model:
        np.testing.assert_array_equal(model.segment({"x": rows(3)}), rows(3).argmin(1))
        with pytest.raises(UserError, match="Give NumPy arrays"):
            model.run({"x": GpuArray(rows(1), 0)})


@pytest.mark.gpu
def test_outputs_that_are_kept_never_change(export):
    inputs = [rows(32, seed) for seed in range(8)]
    with Model(export) as model:
        assert model.engine.engine.num_optimization_profiles == 4
        for x in inputs:
            np.testing.assert_array_equal(model.run({"x": x})["mask"], -x)
        got = [*(model.run({"x": x}) for x in inputs), *model.stream({"x": x} for x in inputs)]
    for outputs, x in zip(got, 2 * inputs, strict=True):
        np.testing.assert_array_equal(outputs["mask"], -x)
        np.testing.assert_array_equal(outputs["top"], x.max((2, 3), keepdims=True))


@pytest.mark.gpu
@pytest.mark.parametrize("count", [1, 3, 32, 70])
def test_tensors_stay_on_the_gpu(model, count):
    torch = pytest.importorskip("torch")
    inputs = [torch.from_numpy(rows(count, seed)).cuda() for seed in range(3)]
    got = [torch.from_dlpack(outputs["mask"]) for outputs in model.stream({"x": 2 * x} for x in inputs)]
    gc.collect()
    again = model.run({"x": SimpleNamespace(__cuda_array_interface__=inputs[0].__cuda_array_interface__)})["mask"]
    assert torch.from_dlpack(again).data_ptr() == torch.as_tensor(again, device="cuda").data_ptr() == again.address
    assert all(torch.equal(own, -2 * x) for own, x in zip(got, inputs, strict=True))
    for given in (inputs[0], rows(count)):
        np.testing.assert_array_equal(model.segment({"x": given}), rows(count).argmin(1))


@pytest.mark.gpu
def test_masks_of_one_size_after_another(model):
    for count in (1, 32, 5, 1, 70):
        np.testing.assert_array_equal(model.segment({"x": rows(count, count)}), rows(count, count).argmin(1))


@pytest.mark.gpu
def test_a_tensor_that_does_not_fit_is_refused_in_words(model):
    x = pytest.importorskip("torch").from_numpy(rows(2)).cuda()
    for wrong, words in ((x.half(), "not float16"), (x[:, :2].clone(), "takes"), (x.transpose(2, 3), "contiguous")):
        with pytest.raises(UserError, match=words):
            model.run({"x": wrong})
    assert model.run({"x": x[0]})["mask"].shape == (1, *SHAPE)
