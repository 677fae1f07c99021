"""A transformer that classifies reads one token. The end of its last layer need not be computed for the others."""

from __future__ import annotations

from trtstudio.ir.graph import attributes, become, operator
from trtstudio.ir.shapes import with_stand_in_sizes
from trtstudio.ir.site import RewriteSite

_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Erf", "Tanh", "Sigmoid", "Relu", "Cast", "Pow"}
_BY_STEP = {*_ELEMENTWISE, "MatMul", "LayerNormalization"}


def pick_early(site: RewriteSite) -> bool:
    """Moves a Gather of one step, from N x steps x features, before the layers that treat each step alone."""
    editor, gather = site.editor, site.node
    index, maker = site.shapes.values.get(gather.input[1]), editor.producers.get(gather.input[0])
    if index is None or index.ndim or attributes(gather).get("axis") not in (1, -2):
        return False
    if not (maker and maker.op_type in _BY_STEP and editor.only_reader(gather.input[0])):
        return False
    shapes = with_stand_in_sizes(editor.model)
    if len(shape := shapes[gather.input[0]].shape or ()) != 3:
        return False
    uses, moved = {gather.input[0]: 1}, []
    for node in reversed(site.graph.node):
        name = next(iter(node.output), "")
        if uses.get(name, 0) != editor.uses[name] or name not in uses or len(shapes[name].shape or ()) != 3:
            continue
        kind, weights = operator(node), [editor.weights.get(own) for own in node.input]
        steps = [own for own in node.input if own not in editor.weights]
        if kind == "MatMul":
            by_step = weights[1] is not None and len(weights[1].dims) == 2
        elif kind == "LayerNormalization":
            by_step = attributes(node).get("axis", -1) in (-1, 2) and steps == node.input[:1]
            by_step &= len(node.output) == 1 and all(len(weight.dims) <= 1 for weight in weights if weight)
        else:
            by_step = kind in _ELEMENTWISE and all(len(weight.dims) <= 1 for weight in weights if weight)
        sizes = {(len(own := shapes[step].shape or ()), own[1:2]) for step in steps}
        if by_step and shape[1] and sizes == {(3, shape[1:2])}:
            moved.append(node)
            uses |= {own: uses.get(own, 0) + steps.count(own) for own in steps}
    if not any(node.op_type == "MatMul" for node in moved):
        return False
    picked = {node.output[0]: editor.fresh("token") for node in moved}
    for name in uses:
        picked[name] = picked.get(name) or site.add("Gather", name, gather.input[1], axis=1)
    for node in moved:
        node.input[:], node.output[0] = [picked.get(name, name) for name in node.input], picked[node.output[0]]
        if node.op_type == "LayerNormalization":
            become(node, node.op_type, list(node.input), **attributes(node) | {"axis": -1})
    become(gather, "Identity", [picked[gather.input[0]]])
    return True
