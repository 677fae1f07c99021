"""Reads darknet files."""
