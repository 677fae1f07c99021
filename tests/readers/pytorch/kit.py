"""Makes PyTorch files in the PyTorch process, so that the tests share one import of it."""

import textwrap

import numpy as np
import pytest

from trtstudio.core.errors import OpenQuestion
from trtstudio.core.options import InputShape, Options
from trtstudio.measure.bare_graph import BareGraphRunner
from trtstudio.measure.original import FrameworkRunner
from trtstudio.readers import open_model
from trtstudio.readers.frameworks import pytorch_sidecar

# `trained` stands for training: it leaves no weight or statistic at its first value. `answer` keeps what a model gives.
PREAMBLE = """
import numpy as np, torch, torch.nn.functional as F
from torch import nn
torch.manual_seed(0)

def trained(model):
    for key, value in model.state_dict().items():
        if value.ndim == 1 and value.is_floating_point():
            is_a_scale = key.endswith(("weight", "var"))
            value.copy_(torch.rand_like(value) + 0.5 if is_a_scale else torch.randn_like(value) / 9)
    return model

def answer(model, *shapes, pick=lambda result: result):
    inputs = [torch.rand(shape) for shape in shapes]
    with torch.no_grad():
        np.savez(folder / "answer.npz", *inputs, want=pick(model.eval()(*inputs)))
"""
HEAD = "import torch, torch.nn.functional as F\nfrom torch import nn\n"
NET = """
class Net(nn.Module):
    def __init__(self, classes=10, width=4):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, width, 5, 2), nn.BatchNorm2d(width), nn.ReLU(True), nn.Dropout())
        self.fc = nn.Linear(width * 36, classes)

    def forward(self, x):
        return self.fc(F.max_pool2d(self.features(x), 2).view(-1, self.fc.in_features))
"""
# A detector gets its statistics from its pictures, and spread heads, so that scores and boxes vary as if trained.
FINDING = """
with torch.no_grad():
    for key, value in model.named_parameters():
        if value.ndim > 1 and any(word in key for word in ("rpn.head", "head.class", "head.regr", "predictor")):
            nn.init.kaiming_normal_(value).mul_(0.3 if "bbox" in key else 0.6)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    pictures = F.interpolate(torch.rand(2, 3, 9, 9), size, mode="bilinear")
    model.backbone.train()(pictures * 4.4 - 2)
    model.transform.min_size = (min(size),)
    (model.roi_heads if hasattr(model, "roi_heads") else model).score_thresh = 0.0
    found = [torch.cat([it["boxes"], it["scores"][:, None], it["labels"][:, None]], 1) for it in model.eval()(pictures)]
np.savez(folder / "answer.npz", pictures=pictures, found=torch.stack([it[:20] for it in found]))
file = folder / "model.pth"
"""
SMALL_RCNN = """
from torchvision.models import detection as d
from torchvision.models.detection.backbone_utils import BackboneWithFPN
steps = [nn.Sequential(nn.Conv2d(c, 8, 3, s, 1), nn.BatchNorm2d(8)) for c, s in ((3, 4), (8, 2), (8, 2), (8, 2))]
backbone = BackboneWithFPN(nn.Sequential(*steps), {n: n for n in "0123"}, [8] * 4, 8)
model = d.MaskRCNN(backbone, 7, rpn_pre_nms_top_n_test=200, rpn_post_nms_top_n_test=150, image_mean=[0.3, 0.4, 0.5])
model.roi_heads.box_roi_pool.canonical_scale = 64
model.roi_heads.mask_head, model.roi_heads.mask_predictor = nn.Identity(), nn.Conv2d(8, 7, 1)
"""
_AS_A_SCRIPT = """
import sys
scope = vars(sys.modules["__main__"])
before = dict(scope)
scope["folder"] = folder
try:
    exec(compile(script.read_text(), script, "exec"), scope)
finally:
    scope.clear()
    scope.update(before)
"""


def make(folder, *sources):
    """Runs them as a script, with `folder` defined."""
    script = folder / "made" / "script.py"
    script.parent.mkdir(exist_ok=True)
    script.write_text("\n".join(map(textwrap.dedent, (PREAMBLE, *sources))))
    pytorch_sidecar().call(exec, _AS_A_SCRIPT, {"script": script, "folder": folder})


def saved(folder, layers, forward, arguments="x"):
    """A model's weights, and the options that give its code."""
    source = f"""
import collections, dataclasses, torch, torchvision, torch.nn.functional as F
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        {layers}
    def forward(self, {arguments}):
        {forward}
"""
    (folder / "net.py").write_text(source)
    make(folder, source, "torch.save(trained(Net()).state_dict(), folder / 'net.pth')")
    return folder / "net.pth", {"custom_code": folder / "net.py"}


def options(*shapes, **others):
    return Options(inputs=tuple(map(InputShape.parse, shapes)), **others)


def scan(file, *shapes, **others):
    return open_model([file]).scan(options(*shapes, **others))


def lower(file, *shapes, **others):
    return open_model([file]).lower(options(*shapes, **others))


def asked(file, *shapes, **others):
    with pytest.raises(OpenQuestion) as caught:
        lower(file, *shapes, **others)
    return caught.value.question


def both(lowered, inputs=None):
    """What the graph gives, which must be what PyTorch gives."""
    rng = np.random.default_rng(0)
    inputs = inputs or {spec.name: (3 * rng.random(spec.opt_shape)).astype(spec.dtype) for spec in lowered.inputs}
    got = BareGraphRunner(lowered.model.SerializeToString()).run(inputs)
    with FrameworkRunner(lowered.original) as runner:
        want = runner.run(inputs)
    assert list(got) == list(want)
    for name in want:
        assert got[name].shape == want[name].shape
        assert np.abs(got[name] - want[name]).max() <= 1e-4 * np.abs(want[name]).max()
    return got


def gives_the_answer(file, *shapes, tolerance=1e-4, **others):
    """Reads the file, and holds it to what the model gave before it was saved."""
    kept = dict(np.load(file.parent / "answer.npz"))
    want, lowered = kept.pop("want"), lower(file, *shapes, **others)
    got = both(lowered, {spec.name: array for spec, array in zip(lowered.inputs, kept.values(), strict=True)})
    assert np.abs(next(iter(got.values())) - want).max() <= tolerance * np.abs(want).max()
    return lowered
