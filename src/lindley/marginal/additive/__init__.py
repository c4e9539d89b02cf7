"""The marginal likelihood of models that have smooth terms."""
