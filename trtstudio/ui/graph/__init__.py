"""The picture of the source graph."""
