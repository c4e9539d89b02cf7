from lindley.checks import Array

TARGET_GROUP: int

def sweep(x: Array, careful: bool, code: float, targets: Array, sums: Array) -> None: ...
def clean(
    x: Array, code: float, targets: Array, sums: Array, first: int, rows: int, out: Array
) -> None: ...
def mark(x: Array, code: float) -> Array: ...
def finish(
    sums: Array,
    marks: Array | None,
    by_row: Array,
    kept: int,
    norms: Array,
    n: float,
    doubt: float,
    rounding: float,
    f2: Array,
    beta: Array,
    se: Array,
) -> tuple[Array, Array]: ...
