"""The panel beside the graph, which always offers one next step."""
