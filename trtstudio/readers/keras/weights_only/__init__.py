"""A file of weights alone gets its description from Keras's applications, or from its author's Python file."""
