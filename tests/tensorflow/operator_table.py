"""Writes the table in docs/tensorflow.md from the reader's own tables: `python -m tests.tensorflow.operator_table`."""

import re
from pathlib import Path

from trtstudio.readers.tensorflow import dequantize, functions, pruning, schema
from trtstudio.readers.tensorflow.convert import expansions, fragments, lists, operators, signals
from trtstudio.readers.tensorflow.graph import RELAYS, VARIABLES, Node
from trtstudio.readers.tensorflow.obstacles import is_safe

PAGE = Path(__file__).resolve().parents[2] / "docs" / "tensorflow.md"
FLOW = {"Switch", "Merge", "Enter", "Exit", "LoopCond", "NextIteration"}


def table():
    rows = {
        "Loops, conditions and calls": FLOW | set(functions.CALLERS),
        "Read from the checkpoint": VARIABLES,
        "Hand their input on": RELAYS | pruning.PASS_THROUGH,
        "Lists, as plain tensors": lists.OPERATORS,
        "8-bit, as floating point": dequantize.TWINS,
        "Fourier transforms, and complex numbers as two real ones": {
            *filter(signals.TRANSFORM.fullmatch, schema.operators()),
            *signals.SOUND,
            *("Complex", "ComplexAbs", "Angle", "Conj", "Imag", "Real"),
        },
        "Written as ONNX directly": operators.OPERATORS,
        "Written as plainer operators, where their settings need it": expansions.EXPANSIONS.keys()
        - {"MatMul"},  # which is only checked
        "Translated by tf2onnx, and tested": [op for op in fragments.handlers() if is_safe(Node(op, op))],
    }
    lines, left = ["| How | Operators |", "|---|---|"], set(schema.operators())
    for title, names in rows.items():
        lines.append(f"| {title} | {', '.join(sorted(left.intersection(names)))} |")
        left -= set(names)
    return "\n".join(lines) + "\n"


def current_page():
    return re.sub(r"(?s)\| How \| Operators \|\n.*", lambda _: table(), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current_page())
