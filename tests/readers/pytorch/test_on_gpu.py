"""Engines of PyTorch models run on the GPU, and match PyTorch."""

import pytest

from tests import models
from tests.readers.pytorch import kit

pytestmark = [pytest.mark.gpu, pytest.mark.pytorch]
CASES = {
    "resnet": ("torch.save(trained(models.resnet18(num_classes=3)).state_dict(), file)", "--preset torch"),
    "gru": ("torch.jit.trace(nn.GRU(5, 8, 2, batch_first=True), torch.rand(1, 20, 5)).save(file)", "--trust-code"),
    "transformer": (
        "model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()\n"
        "torch.export.save(torch.export.export(model, (torch.rand(2, 9, 16),)), open(file, 'wb', 0))",
        "--trust-code",
    ),
    "faster_rcnn": (
        f"{kit.SMALL_RCNN}\nsize = 100, 150\n{kit.FINDING}\ntorch.save(model, file)",
        "--trust-code --input 1x3x100x150 --score-threshold 0.1",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_engine_is_verified_against_pytorch(tmp_path, case):
    saving, flags = CASES[case]
    kit.make(tmp_path, "from torchvision import models; file = folder / 'model.pth'", saving)
    done = models.command("convert", tmp_path / "model.pth", "-o", tmp_path / "out", *flags.split())
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Verified") and "The reference is PyTorch" in done.stderr
