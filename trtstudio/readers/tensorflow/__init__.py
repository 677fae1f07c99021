"""Reads tensorflow files."""
