"""Rousseau and Choi's Bayes factor for linear against partially linear models."""
