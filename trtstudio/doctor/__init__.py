"""The machine's health."""
