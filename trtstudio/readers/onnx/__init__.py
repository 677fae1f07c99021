"""Reads onnx files."""
