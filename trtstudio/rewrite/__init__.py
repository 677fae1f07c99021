"""ONNX to ONNX, one pass a file."""
