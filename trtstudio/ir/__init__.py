"""ONNX as the one intermediate form, with every node tied to its source nodes."""
