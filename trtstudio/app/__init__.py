"""The window's state, free of Qt."""
