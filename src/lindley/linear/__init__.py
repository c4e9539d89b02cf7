"""Least squares, from a triangular root of the data."""
