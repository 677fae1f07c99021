"""Frozen graphs and SavedModels. The scan needs only protobuf; `convert` runs in the TensorFlow process."""

from trtstudio.readers.tensorflow.model import lower_graph_def, open_model

__all__ = ["lower_graph_def", "open_model"]
