"""PyTorch models. The modules of `child/` import PyTorch, and so load only in its process."""
