"""Replaces operators that TensorRT lacks with plainer ones that give the same answers.

Each substitute takes the node's site and attributes, and returns its results, or None to leave the node as it is.
"""

from __future__ import annotations

import onnx

from trtstudio.core.findings import Change
from trtstudio.ir.graph import Editor, attributes, operator
from trtstudio.ir.provenance import sources_of
from trtstudio.ir.shapes import Shapes
from trtstudio.ir.site import RewriteSite
from trtstudio.rewrite.substitutes import fused, integers, placing

_KINDS = {
    "Wrote an operation that TensorRT lacks with plainer ones. The answers are the same.": placing.SUBSTITUTES,
    "The model was tuned for ONNX Runtime. Its joined operations are written out again.": fused.SUBSTITUTES,
    integers.TEXT: integers.SUBSTITUTES,
}
SUBSTITUTES = {name: function for table in _KINDS.values() for name, function in table.items()}
OPERATORS = tuple(name.rpartition(".")[2] for name in SUBSTITUTES)


def substitute(editor: Editor, shapes: Shapes) -> list[Change]:
    changes = []
    for text, table in _KINDS.items():
        changed: list[onnx.NodeProto] = []
        for graph, node in editor.nodes(*table):
            site, known = RewriteSite(editor, shapes, graph, node), len(graph.node)
            results = table[operator(node)](site, **attributes(node))
            made = dict(zip(node.output, results or (), strict=False))
            if not made or any(editor.uses[name] and not made.get(name) for name in node.output if name):
                del graph.node[known:]
                continue
            for name, result in made.items():
                if name and result:
                    site.add("Identity", result, output=name)
                    editor.producers[name] = editor.producers.get(result, graph.node[-1])
            del node.output[:]  # which leaves it for pruning
            changed.append(node)
        changes += [Change(text, sources_of(*changed))] if changed else []
    return changes
