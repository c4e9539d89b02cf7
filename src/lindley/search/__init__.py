"""Choosing among, and averaging over, the subsets of some candidate terms."""
