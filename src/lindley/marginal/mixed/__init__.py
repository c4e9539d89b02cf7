"""Models whose columns have variances to integrate out: random terms, and ANOVA's effects."""
