"""What runs in the PyTorch process."""
