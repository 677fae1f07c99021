"""Runs in the TensorFlow process: works out every shape, repairs the graph, and writes it as ONNX."""
