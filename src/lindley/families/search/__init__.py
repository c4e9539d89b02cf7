"""Selection among binary, count and survival models."""
