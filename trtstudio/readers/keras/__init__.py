"""Reads keras files."""
