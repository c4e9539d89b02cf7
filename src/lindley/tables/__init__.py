"""From formulas and data frames to arrays. Nothing below this layer sees a table."""
