"""The ways in which one layer fails. Each becomes a mark on that layer, or a question about an input."""

from __future__ import annotations

from trtstudio.core.errors import UserError

# What Python raises when a layer's settings are of the wrong form.
MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, StopIteration)


class Unreadable(Exception):
    """The layer cannot be read at any size. With a `treat_name`, the user may name a standard one in its place."""

    def __init__(self, reason: str, treat_name: str = "", choices: tuple[str, ...] = (), advice: str = "") -> None:
        super().__init__(reason)
        self.treat_name = treat_name
        self.choices = choices
        self.advice = advice


class DoesNotFit(Exception):
    """The layer cannot take a tensor of this shape. The message is a clause, such as "its input is too small"."""

    def __init__(self, clause: str, too_large: bool = False) -> None:
        super().__init__(clause)
        self.too_large = too_large


class NotStandard(Exception):
    """The layer is its author's own. Under a standard one's name, the message is a clause: what differs."""


FAILURES = (Unreadable, DoesNotFit, NotStandard, *MALFORMED)


def damaged(clause: str) -> UserError:
    return UserError(f"The model's description is damaged ({clause}). Download or copy the file again.")
