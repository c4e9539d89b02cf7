"""Binary, count and survival outcomes: their likelihoods, and the evidence in a deviance."""
