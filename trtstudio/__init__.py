"""TRT Studio. The public API is what stands in `__all__`; the command line does the converting."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtstudio.runtime.errors import UserError

if TYPE_CHECKING:
    from trtstudio.runtime.model import Model

__all__ = ["Model", "UserError", "__version__"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    if name == "Model":  # on first use, so that the window does not wait for NumPy and Pillow
        from trtstudio.runtime.model import Model

        return Model
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
