from lindley.checks import Array

def finish(
    sums: Array,
    kept: int,
    norms: Array,
    n: float,
    least_share: float,
    rounding: float,
    f2: Array,
    beta: Array,
    se: Array,
    starts: Array | None = None,
    rows: Array | None = None,
    by_row: Array | None = None,
) -> Array: ...
