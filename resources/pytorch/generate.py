"""Writes architectures.json: a fingerprint of the keys and shapes of each model of torchvision and timm.

Run it from the project's folder, with the Python of the PyTorch component, after raising either library's version:

    PYTHON -m resources.pytorch.generate
"""

import json
import math
import warnings

import timm
import torch

from trtstudio.core.limits import WEIGHT_BYTES
from trtstudio.readers.pytorch.architectures import INDEX, fingerprint
from trtstudio.readers.pytorch.child import zoo
from trtstudio.readers.pytorch.child.weights import shapes_of

warnings.simplefilter("ignore")
for fill in ("normal_", "uniform_", "erfinv_", "clamp_", "mul_", "add_"):  # slow without memory, and of no use here
    setattr(torch.Tensor, fill, lambda tensor, *_, **__: tensor)
groups = {}
for name in [*zoo.torchvision_names(), *(f"timm/{name}" for name in timm.list_models())]:
    model = zoo.outline(name)
    shapes = shapes_of(model)
    stems = [key for key, shape in shapes.items() if key.endswith(".weight") and len(shape) > 3 and shape[1] == 3]
    if stems and 4 * sum(map(math.prod, shapes.values())) <= WEIGHT_BYTES:
        stem = stems[0].removesuffix(".weight")
        heads = tuple(sorted({path.partition(".")[0] for path in zoo.classifiers(model)}))
        groups.setdefault((stem, heads), {}).setdefault(fingerprint(shapes, stem, heads), []).append(name)
lines = (json.dumps({"stem": stem, "heads": heads, "models": found}) for (stem, heads), found in groups.items())
INDEX.write_text("[\n" + ",\n".join(lines) + "\n]\n")
