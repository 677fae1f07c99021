"""Writes the last section of docs/keras.md."""

from collections import defaultdict
from pathlib import Path

import trtstudio.readers.keras.shared  # noqa: F401
from trtstudio.readers.keras.lambdas.opcodes import PYTHONS
from trtstudio.readers.keras.layers import LAYERS
from trtstudio.readers.keras.obstacles import NOT_READ
from trtstudio.readers.keras.operations import OPERATIONS
from trtstudio.readers.keras.tensors import activations

PAGE = Path(__file__).parents[3] / "docs" / "keras.md"
START = "from the reader's own tables.\n\n"


def tables():
    rows = defaultdict(list)
    for kind, entry in LAYERS.items():
        if "." in kind:
            rows[f"Shared layers: {entry.group}"].append(kind.rpartition(".")[2])
        elif kind != "Operation":
            rows[f"Layers: {entry.group[0].lower()}{entry.group[1:]}"].append(kind)
    rows["Activation functions"] = activations.NAMES
    for operation in OPERATIONS.values():
        library, _, name = operation.name.rpartition(".")
        if library != "raw":
            rows[f"Operations: {operation.group.lower()}"].append(name)
    lines = ["| Group | Read |", "|---|---|"]
    lines += [
        f"| {group} | {', '.join(sorted(sorted(set(names)), key=str.lower))} |" for group, names in sorted(rows.items())
    ]
    lines += [f"| Lambda bytecode | Python {', '.join(python.versions for python in PYTHONS)} |"]
    lines += ["", "| Marked on the graph | Because it |", "|---|---|"]
    return "\n".join([*lines, *(f"| {kind} | {reason} |" for kind, reason in NOT_READ.items()), ""])


def page():
    return PAGE.read_text(encoding="utf-8").partition(START)[0] + START + tables()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
