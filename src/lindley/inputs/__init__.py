"""Formulas, tables, arrays, fits and summaries, each of which becomes a `Design`."""
