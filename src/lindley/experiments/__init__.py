"""The analysis of variance: designs of factors, their models, and their means."""
