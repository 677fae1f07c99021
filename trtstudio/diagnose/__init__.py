"""What TensorRT will refuse, and how to cut or split around it."""
