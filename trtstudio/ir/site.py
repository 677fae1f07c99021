"""The place of one node in a graph that is being edited."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from trtstudio.ir.graph import Editor
from trtstudio.ir.shapes import Shapes


@dataclass
class RewriteSite:
    """A node, with the means to add others before it."""

    editor: Editor
    shapes: Shapes
    graph: onnx.GraphProto
    node: onnx.NodeProto

    def add(self, op_type: str, *inputs: str, **values: Any) -> str:
        return self.editor.add(self.graph, self.node, op_type, *inputs, **values)

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.editor.constant(np.array(value, dtype))

    def like(self, tensor: str, value: Any) -> str:
        """A constant of that tensor's type."""
        return self.constant(value, onnx.helper.tensor_dtype_to_np_dtype(self.shapes[tensor].element))

    def finish_with(self, index: int, op_type: str, *inputs: str, **values: Any) -> None:
        """Pass one of the node's results through a further node, which takes over its name."""
        result = self.node.output[index]
        self.node.output[index] = raw = self.editor.fresh(f"{result}/raw")
        self.add(op_type, raw, *inputs, output=result, **values)
