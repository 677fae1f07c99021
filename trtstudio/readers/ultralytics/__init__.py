"""Ultralytics and YOLOv5 checkpoints, which their own library loads in the PyTorch process."""
