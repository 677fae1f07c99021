"""Hugging Face folders: transformers, sentence-transformers and timm."""
