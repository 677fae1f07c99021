"""One package a format, each loaded only when its files turn up."""
