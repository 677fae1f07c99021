"""Runs an export. It is copied into each one, so it imports nothing else of TRT Studio."""
