"""TensorFlow Lite files, lowered operator by operator and checked against LiteRT."""
