"""Layers that are not Keras's own, but that many models share. Importing a module enters its layers in the table."""

from trtstudio.readers.keras.shared import (  # noqa: F401
    addons,
    attention,
    cells,
    compression,
    normalisation,
    quantisation,
    sampling,
    sequence_attention,
    small,
    tcn,
    transformers,
)
from trtstudio.readers.keras.shared.recognition import recognise
from trtstudio.readers.keras.shared.table import SHARED

__all__ = ["SHARED", "recognise"]
