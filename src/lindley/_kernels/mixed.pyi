from collections.abc import Sequence

from lindley.checks import Array

class Evaluator:
    work: float
    def __init__(
        self,
        laws: Sequence[tuple[int, float, float, float]],
        root_places: Array,
        penalties: Array,
        within: Array,
        patterns: Array,
        pattern_starts: Array,
        level_starts: Array,
        columns: Array,
        values: Array,
    ) -> None: ...
    def evaluate(self, nodes: Array, n_tested: int, df: float) -> tuple[Array, Array]: ...
    def factor(self, nodes: Array, size: int) -> tuple[Array, Array]: ...

def strata(
    nodes: Array, rates: Array, loads: Array, dimensions: Array, squares: Array
) -> Array: ...
