"""Convolutions for which TensorRT has only slow kernels, as others with the same products.

Depthwise 7 x 7 kernels are slow too, but slower still in groups, in FP32, as matrices and as sums of shifted slices.
"""

from __future__ import annotations

import numpy as np

from trtstudio.ir.graph import attributes, become, operand
from trtstudio.ir.site import RewriteSite
from trtstudio.runtime.spec import Array

MAX_PATCH_CHANNELS, MIN_PATCH = 4, 4


def patches_as_product(site: RewriteSite) -> bool:
    """The first layer of a vision transformer or a ConvNeXt."""
    kernel, node, add = _tiling_kernel(site), site.node, site.add
    height, width = (site.shapes[node.input[0]].shape or (None,) * 4)[-2:]
    if kernel is None or not (height and width):
        return False
    filters, channels, tall, wide = kernel.shape
    if channels > MAX_PATCH_CHANNELS or min(tall, wide) < MIN_PATCH or height % tall or width % wide:
        return False
    rows, columns = height // tall, width // wide
    pixels = add("Transpose", node.input[0], perm=[0, 2, 3, 1])
    blocks = add("Reshape", pixels, site.constant([-1, rows, tall, columns, wide * channels]))
    blocks = add("Transpose", blocks, perm=[0, 1, 3, 2, 4])
    patches = add("Reshape", blocks, site.constant([-1, rows * columns, tall * wide * channels]))
    made = add("MatMul", patches, site.editor.constant(kernel.transpose(2, 3, 1, 0).reshape(-1, filters)))
    if bias := operand(node, 2):
        made = add("Add", made, bias)
    become(node, "Transpose", [add("Reshape", made, site.constant([-1, rows, columns, filters]))], perm=[0, 3, 1, 2])
    return True


def upsample_by_shuffle(site: RewriteSite) -> bool:
    """A U-Net's way up: each pixel gives a block of its own."""
    kernel, node, editor = _tiling_kernel(site), site.node, site.editor
    if kernel is None or not 1 < kernel.shape[2] == kernel.shape[3]:
        return False
    block, operands = kernel.shape[2], [editor.constant(kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel), 1, 1))]
    if operand(node, 2):
        if (bias := editor.value(node.input[2])) is None:
            return False
        operands.append(editor.constant(np.tile(bias, block * block)))
    become(node, "DepthToSpace", [site.add("Conv", node.input[0], *operands)], blocksize=block)
    return True


def _tiling_kernel(site: RewriteSite) -> Array | None:
    """The kernel of a 2-D convolution whose windows lie edge to edge."""
    settings, weight = attributes(site.node), site.editor.weights.get(site.node.input[1])
    tiles = (
        weight is not None
        and len(weight.dims) == 4
        and settings.get("strides") == list(weight.dims[2:])
        and settings.get("group", 1) == 1
        and set(settings.get("dilations", [1])) == {1}
        and not any(any(settings.get(name, ())) for name in ("pads", "output_padding", "output_shape"))
    )
    return site.editor.value(site.node.input[1]) if tiles else None
