"""The export folder and its report."""
