"""Compare, time and profile."""
