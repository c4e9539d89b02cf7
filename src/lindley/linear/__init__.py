"""Nested normal linear models: the Bayes factor, the factor of the data, and planning."""
