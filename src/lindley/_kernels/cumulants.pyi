from lindley.checks import Array

TILE: int
GROUP: int

def power_sums(
    x: Array,
    code: float,
    rows: Array,
    minus_q: Array,
    weighted: Array,
    skewed: Array,
    by_row: Array,
) -> tuple[Array, float, float]: ...
