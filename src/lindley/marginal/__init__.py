"""Marginal likelihoods, the integrals behind them, and their posteriors."""
