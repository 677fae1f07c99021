"""Functions that PyTorch's exporters lack, or write wrongly, give PyTorch's answers in an engine."""

import numpy as np
import pytest

from tests.readers.pytorch import kit
from trtstudio.build.engine import build_engine
from trtstudio.core import jobs
from trtstudio.pipeline.dispatch import perform
from trtstudio.rewrite.simplify import simplify

pytestmark = pytest.mark.pytorch
slow = pytest.mark.slow
MIX = "self.mix = nn.Conv2d(4, 4, 1)"
REAL = {
    "pools": "F.adaptive_avg_pool2d(y, (6, 14)), F.adaptive_max_pool2d(y, (4, None)),"
    "F.adaptive_max_pool1d(y[:, 0], 7),"
    "F.adaptive_avg_pool3d(y[:, None], 3), F.avg_pool2d(y, (3, 2), 2, 1, divisor_override=2)",
    "order": "*y.median(2), *y.median(dim=3, keepdim=True), *y.kthvalue(3, 1), *y.relu().sort(stable=True, dim=2),"
    "y.take_along_dim(x.argmax(1, True), 1), y[:, :, :1].take_along_dim(x.argsort(1), 1)",
    "scans": "(y + 1).cumprod(2), y.relu().cumprod(-1), *y.relu().cummax(3), *y.cummin(1)",
    "each": "torch.hypot(x, y), x.copysign(y), y.log().fmax(x), x.fmin(y.log()), y.relu().sinc(),"
    "F.softplus(y, 2, 0.5), torch.cdist(y[:, 0], y[:, 1] + 1e-3, p=1)",
}
COMPLEX = {
    "spectral": (
        "self.w = nn.Parameter(torch.rand(4, 4, 3, 3, dtype=torch.cfloat))",
        "z = torch.zeros(x.shape[0], 4, 9, 6, dtype=torch.cfloat);"
        "z[:, :, :3, :3] = torch.einsum('bixy,ioxy->boxy', torch.fft.rfft2(x)[:, :, :3, :3], self.w);"
        "return torch.fft.irfft2(z, s=(9, 10))",
    ),
    "optics": (MIX, "return (torch.fft.fft2(x * torch.exp(2j * self.mix(x))) + (x + 1j * x) @ (x.mT @ x + 0j)).abs()"),
    "masking": (
        "self.mask = nn.Conv1d(17, 17, 1)",
        "w = torch.hamming_window(24); z = torch.stft(x.flatten(1), 32, 8, 24, w, return_complex=True);"
        "z = z * self.mask(z.abs()).sigmoid();"
        "return torch.istft(z, 32, 8, 24, w), torch.istft(z, 32, 8, 24, w, normalized=True, length=350)",
    ),
}


def assert_in_an_engine(lowered):
    kit.both(lowered)
    simplify(lowered.model)
    assert build_engine(lowered.model)


@pytest.mark.parametrize("kind", REAL)
def test_they_stay_the_models_own_layers_at_any_batch(tmp_path, kind):
    file, code = kit.saved(tmp_path, MIX, f"y = self.mix(x); return {REAL[kind]}")
    lowered = kit.lower(file, "3x4x9x10", **code)
    assert lowered.batched and lowered.original.watchable
    assert_in_an_engine(lowered)


def saved_whole(folder, how, layers, forward):
    kit.saved(folder, layers, forward)
    saving = {
        "program": "torch.export.save(torch.export.export(model, (x,)), file)",
        "trace": "torch.jit.trace(model, x).save(file)",
        "script": "torch.jit.script(model).save(file)",
    }
    setting = "model, x, file = trained(Net()).eval(), torch.rand(2, 4, 9, 10), folder / 'whole.pt2'"
    kit.make(folder, (folder / "net.py").read_text(), setting, saving[how])
    return folder / "whole.pt2"


@slow
@pytest.mark.parametrize("how", ["program", "trace"])
@pytest.mark.parametrize("kind", [*REAL, *COMPLEX])
def test_a_file_with_no_python_code_has_them_too(tmp_path, kind, how):
    file = saved_whole(tmp_path, how, *COMPLEX.get(kind) or (MIX, f"y = self.mix(x); return {REAL[kind]}"))
    assert_in_an_engine(kit.lower(file, trust_code=True))


@pytest.mark.parametrize("how", ["trace", pytest.param("script", marks=slow)])
def test_torchscript_that_only_dynamo_exports_keeps_its_names_and_its_batch(tmp_path, how):
    layers = "self.steps = nn.Sequential(nn.Conv2d(4, 4, 3, padding='same'), nn.BatchNorm2d(4), nn.Conv2d(4, 2, 1))"
    forward = """y = self.steps(x).rot90(1, [2, 3])
        for _ in range(x.size(1) // 2):
            y = F.pad(y.diff(), [1, 0]) if y.dim() == 4 else y
        return y.reshape(x.size(0), x.size(3) * 2, -1) / x.size(2)"""
    file = saved_whole(tmp_path, how, layers, forward)
    nodes = {node.name: node.op for node in kit.scan(file, "3x4x9x10", trust_code=True).graph.nodes}
    assert (nodes["steps.0"], nodes["steps.1"]) == ("Conv2d", "BatchNorm2d")
    lowered = kit.lower(file, "1:3:5x4x9x10", trust_code=True)
    assert lowered.batched and kit.both(lowered)["output"].shape == (3, 20, 9)


@slow
def test_a_batch_that_dynamo_fixes_is_the_one_that_was_asked_for(tmp_path):
    file, code = kit.saved(tmp_path, MIX, "return torch.stack([row.diff() for row in self.mix(x)])")
    for batch in (1, 2, 3):
        assert len(kit.both(kit.lower(file, f"{batch}x4x9x10", **code))["output"]) == batch


def test_they_follow_a_size_that_is_a_range(tmp_path):
    results = "F.adaptive_avg_pool2d(y, 3), F.adaptive_max_pool2d(y, 3), y.median(3)[0], y.cummax(3)[0], x.cumprod(3)"
    file, code = kit.saved(tmp_path, MIX, f"y = self.mix(x); return {results}")
    lowered = kit.lower(file, "1x4x5x2:4:40", **code)
    for width in (2, 9, 40):
        kit.both(lowered, {"x": np.random.default_rng(0).uniform(0.8, 1.3, (1, 4, 5, width)).astype(np.float32)})


@pytest.mark.parametrize(
    ("layer", "forward"),
    [
        ("nn.Conv2d(4, 4, (4, 3), padding='same', dilation=(3, 2))", "self.own(x)"),
        ("nn.LSTM(10, 6, 2, batch_first=True, bidirectional=True, proj_size=3)", "self.own(x[:, 0])[0]"),
        ("nn.LSTM(10, 6, bias=False, proj_size=3)", "self.own(x[:, 0].transpose(0, 1))[1][1][0]"),
        ("torchvision.ops.DeformConv2d(4, 6, 1)", "self.own(x, x[:, :2] - 1)"),
        (
            "torchvision.ops.DeformConv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2)",
            "self.own(x, *(F.interpolate(x.repeat(1, n, 1, 1), (5, 12)) - 1.3 for n in (6, 3)))",
        ),
    ],
)
def test_layers_with_settings_that_onnx_lacks(tmp_path, layer, forward):
    file, code = kit.saved(tmp_path, f"self.own = {layer}", f"return {forward}")
    assert_in_an_engine(kit.lower(file, "2x4x9x10", **code))


@slow
@pytest.mark.parametrize("kind", COMPLEX)
def test_complex_numbers_stay_in_the_engine(tmp_path, kind):
    file, code = kit.saved(tmp_path, *COMPLEX[kind])
    assert_in_an_engine(kit.lower(file, "2x4x9x10", **code))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["pools", "scans", *COMPLEX])
def test_their_engines_are_verified(tmp_path, kind):
    file, code = kit.saved(tmp_path, *COMPLEX.get(kind) or (MIX, f"y = self.mix(x); return {REAL[kind]}"))
    options = kit.options("2x4x9x10", precision="fp32", timing=False, task="raw", **code)
    assert perform(jobs.Convert((file,), tmp_path / "export", options)).manifest.results.verdict == "verified"
