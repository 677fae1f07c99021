"""The PyTorch models of the benchmarks, with seeded weights. Those that take pictures want pixels from 0 to 1."""

import numpy as np
import torch
from torch import nn

PICTURE_SIDES = {"resnet50": 224, "convnext-t": 224, "unet": 256, "vit-b": 224}
STEPS = {"lstm": 100, "gru": 100, "bilstm": 1000}
NAMES = (*PICTURE_SIDES, "bert-base", *STEPS)
TOKENS, FEATURES, UNITS = 128, 32, 128


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256, 512)):
        super().__init__()

        def block(given, made):
            layers = [nn.Conv2d(given, made, 3, padding=1), nn.Conv2d(made, made, 3, padding=1)]
            for layer in layers:
                nn.init.kaiming_normal_(layer.weight)
            return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU())

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(block(2 * width, width) for width in widths[-2::-1])
        self.mask = nn.Conv2d(widths[0], 1, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(x := block(nn.functional.max_pool2d(x, 2) if skips else x))
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([up(x), skip], 1))
        return self.mask(x).sigmoid()


class Recurrent(nn.Module):
    def __init__(self, kind, both_ways=False):
        super().__init__()
        self.layers = kind(FEATURES, UNITS, 2, batch_first=True, bidirectional=both_ways)
        self.head = nn.Linear(UNITS * (1 + both_ways), 10)

    def forward(self, signal):
        steps = self.layers(signal)[0]
        return self.head(steps.mean(1) if self.layers.bidirectional else steps[:, -1])


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, picture):
        return self.model(picture).logits


class TextLogits(Logits):
    def forward(self, input_ids, attention_mask):
        return self.model(input_ids, attention_mask).logits


def _torchvision(name):
    import torchvision

    model = torchvision.models.get_model(name)
    for key, weight in model.named_parameters():  # as initialised, branches either swamp the signal or add nothing
        if key.endswith(("bn3.weight", "layer_scale")):
            nn.init.constant_(weight, 0.2)
    return model


def _transformer(name):
    import transformers

    if name == "vit-b":
        return Logits(transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000)))
    return TextLogits(transformers.BertForSequenceClassification(transformers.BertConfig(num_labels=10)))


def make(name: str) -> nn.Module:
    torch.manual_seed(0)
    makers = {
        "resnet50": lambda: _torchvision("resnet50"),
        "convnext-t": lambda: _torchvision("convnext_tiny"),
        "unet": UNet,
        "lstm": lambda: Recurrent(nn.LSTM),
        "gru": lambda: Recurrent(nn.GRU),
        "bilstm": lambda: Recurrent(nn.LSTM, both_ways=True),
    }
    return makers.get(name, lambda: _transformer(name))().eval()


def sample(name: str, batch: int) -> dict[str, np.ndarray]:
    """What both sides are given. Pictures are N x H x W x 3 bytes, and sentences are padded."""
    random = np.random.default_rng(0)
    if side := PICTURE_SIDES.get(name):
        patches = random.integers(0, 192, (batch, side // 32, side // 32, 3), np.uint8).repeat(32, 1).repeat(32, 2)
        return {"picture": patches + random.integers(0, 64, patches.shape, np.uint8)}
    if name in STEPS:
        return {"signal": random.standard_normal((batch, STEPS[name], FEATURES), np.float32)}
    mask = (np.arange(TOKENS) < random.integers(TOKENS // 2, TOKENS, (batch, 1))).astype(np.int64)
    return {"input_ids": random.integers(1000, 30000, (batch, TOKENS)) * mask, "attention_mask": mask}


def own_input(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if tensor.dtype == torch.uint8:
        return tensor.permute(0, 3, 1, 2).to(dtype) / 255
    return tensor.to(dtype) if tensor.is_floating_point() else tensor
