"""Settings and history."""
