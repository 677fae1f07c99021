"""TensorFlow 1 checkpoints: a training graph and its variables, read as a SavedModel is."""
