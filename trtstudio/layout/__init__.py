"""Graph geometry for the window, SVG and the report."""
