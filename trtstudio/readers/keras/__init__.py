"""Keras files of every version, read with h5py straight to ONNX."""

from trtstudio.readers.keras.model import open_model

__all__ = ["open_model"]
