"""How alike some candidate terms are, given the kept ones."""

from __future__ import annotations

import numpy as np

from lindley.checks import Array
from lindley.search.candidates import Candidates


class Correlations:
    """Those among some `terms`, which are then known by their places in that list."""

    def __init__(self, candidates: Candidates, terms: Array) -> None:
        bases = [_basis(candidates, term) for term in terms.tolist()]
        self.ranks = np.array([len(basis) for basis in bases], int)
        self.owner = np.repeat(np.arange(len(bases)), self.ranks)
        self.bases = np.concatenate([np.empty((0, len(candidates.root))), *bases])

    def between(self, rows: slice | Array, columns: slice | Array = slice(None)) -> Array:
        """Absolute correlations; for wide terms, the root mean square of the canonical ones."""
        sides = [np.arange(len(self.ranks))[side] for side in (rows, columns)]
        a, b = (self.bases[np.isin(self.owner, side)] for side in sides)
        squares, (a_ranks, b_ranks) = np.square(a @ b.T), (self.ranks[side] for side in sides)
        if len(self.owner) > len(self.ranks):
            squares = np.add.reduceat(squares, np.cumsum(a_ranks) - a_ranks, axis=0)
            squares = np.add.reduceat(squares, np.cumsum(b_ranks) - b_ranks, axis=1)
        # Rounding must not put a term's correlation with itself below 1.
        return np.minimum(np.sqrt(squares / np.minimum.outer(a_ranks, b_ranks)) + 1e-12, 1.0)


def _basis(candidates: Candidates, term: int) -> Array:
    """Orthonormal rows that span a term's columns, beyond the kept ones."""
    span = slice(*candidates.starts[term : term + 2])
    columns = candidates.root[:, span].T
    if len(columns) == 1:
        return columns
    _, values, vectors = np.linalg.svd(columns, full_matrices=False)
    return vectors[values > min(candidates.floor[span].max(), values[0] / 2)]
