"""Whether the noise is iid normal, and the marginal likelihoods that hold where it is not."""
