"""Other layouts of a convolution's data, with the same answers. Only a timing can tell whether one pays.

An engine's inputs and outputs keep their plain layout: any other would have to be reordered on the host.
"""

from __future__ import annotations

import numpy as np

from trtstudio.ir.graph import attributes, become, operand
from trtstudio.ir.site import RewriteSite
from trtstudio.rewrite.speed import SpeedRewrite
from trtstudio.runtime.spec import Array

_MULTIPLE = 8  # of channels that a GPU's matrix units read at once


def _kernel(site: RewriteSite) -> Array | None:
    return site.editor.value(site.node.input[1]) if attributes(site.node).get("group", 1) == 1 else None


def pad_channels(site: RewriteSite) -> bool:
    node, kernel = site.node, _kernel(site)
    if kernel is None or kernel.shape[1] % _MULTIPLE == 0:
        return False
    pads = np.zeros((2, kernel.ndim), np.int64)
    pads[1, 1] = -kernel.shape[1] % _MULTIPLE
    node.input[0] = site.add("Pad", node.input[0], site.constant(pads.ravel()))
    node.input[1] = site.editor.constant(np.pad(kernel, pads.T))
    return True


def pointwise_as_product(site: RewriteSite) -> bool:
    node, kernel, settings = site.node, _kernel(site), attributes(site.node)
    if kernel is None or {*kernel.shape[2:], *settings.get("strides", ())} != {1} or any(settings.get("pads", ())):
        return False
    axes = range(2, kernel.ndim)
    rows = site.add("Transpose", node.input[0], perm=[0, *axes, 1])
    product = site.add("MatMul", rows, site.editor.constant(kernel.reshape(kernel.shape[:2]).T))
    if bias := operand(node, 2):
        product = site.add("Add", product, bias)
    become(node, "Transpose", [product], perm=[0, kernel.ndim - 1, *(axis - 1 for axis in axes)])
    return True


LAYOUTS = {
    "padded_channels": SpeedRewrite("channels padded to a multiple of eight", ("Conv",), pad_channels, False),
    "channels_last": SpeedRewrite("1 x 1 convolutions with channels last", ("Conv",), pointwise_as_product, False),
}
