"""A model with a range of lengths, heights or widths is right at each size in it, or is refused with the cause."""

import numpy as np
import pytest

from tests.readers.pytorch import kit
from tests.readers.pytorch.kit import saved
from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.measure.original import FrameworkRunner
from trtstudio.pipeline.dispatch import perform
from trtstudio.readers.pytorch.free_sizes import probes
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import SizeRange, TensorSpec

pytestmark = pytest.mark.pytorch
STEPS, PICTURE = "1:1:4x4:20:40x8", "1x5x16:32:64x16:32:64"
SHAPES = {
    STEPS: [(2, 13, 8), (1, 21, 8), (4, 35, 8)],
    PICTURE: [(1, 5, 27, 50), (1, 5, 48, 48), (1, 5, 58, 19), (1, 5, 32, 32)],
}
LINEAR, CONV = "self.fc = nn.Linear(8, 3)", "self.conv = nn.Conv2d(5, 2, 3, padding=1)"
U_NET = """skips, x = [], self.conv(x)
        for _ in range(3):
            skips.append(x)
            x = F.max_pool2d(x, 2)
        for skip in skips[::-1]:
            x = F.interpolate(x, scale_factor=2)
            if x.shape != skip.shape:
                x = F.interpolate(x, skip.shape[2:], mode="bilinear")
            x = x + skip
        return x"""
HOLDING = {
    "attention": (
        "self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)",
        "return self.layer(x, nn.Transformer.generate_square_subsequent_mask(x.size(1)))[:, -1]",
        STEPS,
    ),
    "attention to another sequence": (
        "self.both = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)",
        "return self.both(x, x[:, :3])",
        STEPS,
    ),
    "a limit on the length": (LINEAR, "return self.fc((x[:, :25] if x.size(1) > 25 else x).mean(1))", STEPS),
    "the largest over time": (LINEAR, "return F.max_pool1d(self.fc(x).transpose(1, 2), x.size(1))", STEPS),
    "the same, by the other exporter": (LINEAR, "return F.max_pool1d(self.fc(x).mT, x.size(1))", STEPS),
    "the mean of a picture": (CONV, "y = self.conv(x); return F.avg_pool2d(y, y.size()[2:]).flatten(1)", PICTURE),
    "a pyramid": (
        CONV,
        "return torch.cat([pool(self.conv(x), n).flatten(1) for n in (1, 2, 4) "
        "for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d)], 1)",
        PICTURE,
    ),
    "a U-Net that resizes only where it must": (CONV, U_NET, PICTURE),
}


def assert_right_at_each_size(tmp_path, case, cpu):
    layers, forward, sizes = HOLDING[case]
    file, code = saved(tmp_path, layers, forward)
    options = kit.options(sizes, precision="fp32", timing=False, **code)
    export = perform(jobs.Convert((file,), tmp_path / "export", options))
    assert [segment.runs_on for segment in export.manifest.export_spec.segments] == ["tensorrt"]
    with Model(export.folder, cpu=cpu) as model, FrameworkRunner(kit.lower(file, sizes, **code).original) as pytorch:
        for shape in SHAPES[sizes]:
            inputs = {"x": np.random.default_rng(0).random(shape, np.float32)}
            got, wanted = model.run(inputs)["output"], pytorch.run(inputs)["output"]
            assert got.shape == wanted.shape and np.allclose(got, wanted, atol=1e-4 if cpu else 1e-2)
        return model.cpu_stood_in


@pytest.mark.parametrize("case", HOLDING)
def test_it_gives_pytorchs_answer_at_each_size(tmp_path, case):
    assert_right_at_each_size(tmp_path, case, cpu=True)


@pytest.mark.gpu
@pytest.mark.parametrize("case", HOLDING)
def test_so_does_the_engine_itself(tmp_path, case):
    assert not assert_right_at_each_size(tmp_path, case, cpu=False)


@pytest.mark.parametrize(
    ("layers", "forward", "sizes", "fixed"),
    [
        (LINEAR, "return self.fc(x.sum(1) / float(x.size(1)))", STEPS, "1:1:4x20x8"),
        (LINEAR, "return self.fc(x)[:, : int(x.size(1)) // 7 * 7 or 4].amax(1)", STEPS, "1x20x8"),
        (LINEAR, "return sum(self.fc(x[:, step]) for step in range(x.size(1)))", STEPS, "1:1:4x20x8"),
        (LINEAR, "return self.fc(x.mean(1) if x.size(1) < 40 else x.amax(1))", STEPS, "1x40x8"),
        (CONV, "return self.conv(x.mT if x.size(2) > x.size(3) else x)[..., 1, 2]", PICTURE, "1x5x32x16"),
        (CONV, "h = x.size(2) % 8; return self.conv(F.pad(x, (0, 0, 0, 8 - h)) if h else x)", PICTURE, "1x5x27x27"),
    ],
)
def test_code_that_no_trace_follows_is_asked_for_one_size(tmp_path, layers, forward, sizes, fixed):
    file, code = saved(tmp_path, layers, forward)
    with pytest.raises(UserError, match=r"goes by the size of 'x'.*Give one number for each size after the batch"):
        kit.lower(file, sizes, **code)
    kit.both(kit.lower(file, fixed, **code))


def test_sizes_at_which_pytorch_does_not_run_are_no_obstacle(tmp_path):
    forward = "y = self.conv(x); return y + F.interpolate(F.max_pool2d(y, 16), scale_factor=16)"
    file, code = saved(tmp_path, CONV, forward)
    kit.both(kit.lower(file, PICTURE, **code), {"x": np.ones((1, 5, 48, 16), np.float32)})


def test_a_layer_that_runs_only_at_some_sizes_is_not_taken_for_another(tmp_path):
    file, code = saved(tmp_path, CONV, U_NET)
    watchable = kit.lower(file, PICTURE, **code).original.watchable
    assert {"conv", "add#3"} <= watchable and not any(name.startswith("interpolate") for name in watchable)


def test_a_range_of_batches_is_not_blamed_for_another_size(tmp_path):
    file, code = saved(tmp_path, CONV, "return self.conv(x)")
    with pytest.raises(UserError, match="does not run on x=2x8x8x5"):
        kit.lower(file, "1:2:4x8x8x5", **code)


@pytest.mark.parametrize("size", [SizeRange(1, 1, 500), SizeRange(400, 16000, 16000), SizeRange(200, 224, 230)])
def test_sizes_are_tried_at_both_ends_and_in_between(size):
    tried = {probe[0].opt_shape[1] for probe in probes((TensorSpec("x", "float32", (1, size)),))} | {size.opt}
    inner = tried - {size.min, size.max}
    assert (min(tried), max(tried)) == (size.min, size.max) and {own % 2 for own in inner} == {0, 1}
