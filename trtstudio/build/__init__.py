"""TensorRT's parser and builder."""
