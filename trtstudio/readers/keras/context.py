"""What one reading of a model takes besides its tensors, and what it notices on the way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trtstudio.core.findings import Change
from trtstudio.ir.lowered import InputHint
from trtstudio.readers.keras.dialect import Dialect
from trtstudio.readers.keras.tensors.nodes import ancestors
from trtstudio.readers.keras.tensors.tensor import Tensor

_KEEP_VALUES = {"Input", "Cast", "Reshape", "Slice", "Transpose", "Concat", "Pad"}


@dataclass
class Context:
    dialect: Dialect
    treat: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)  # of the global names that Lambdas use
    node: str = ""  # the one being read
    hints: dict[str, InputHint] = field(default_factory=dict)
    departures: dict[str, str] = field(default_factory=dict)  # by node, what today's Keras would compute otherwise
    _notes: dict[tuple[str, bool], dict[str, None]] = field(default_factory=dict)

    def note(self, text: str, warning: bool = False) -> None:
        self._notes.setdefault((text, warning), {})[self.node] = None

    def depart(self, how: str) -> None:
        """The node keeps the meaning that it was trained with, which Keras has changed since."""
        self.departures[self.node] = how
        self.note(f"As in {self.dialect.title}, {how}.")

    def hint(self, x: Tensor, **facts: Any) -> None:
        """Record what values `x` takes, for the inputs that reach it unchanged."""
        for node in ancestors([x.value], lambda node: node.op in _KEEP_VALUES):
            if name := node.attributes.get("name"):
                known = self.hints.get(name, InputHint())
                highest = {"high": min(known.high, facts["high"])} if known.high and "high" in facts else {}
                self.hints[name] = replace(known, **facts | highest)

    def changes(self, needed: set[str]) -> list[Change]:
        found = [(key, tuple(name for name in names if name in needed)) for key, names in self._notes.items()]
        return [Change(text, names, warning) for (text, warning), names in found if names]
