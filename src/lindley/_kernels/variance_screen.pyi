from lindley.checks import Array

ROW_LANES: int

def are_clear(
    x: Array,
    sums: Array,
    columns: Array,
    kept: int,
    n: float,
    candidates: Array,
    outcomes: Array,
    least_score: float,
) -> Array: ...
