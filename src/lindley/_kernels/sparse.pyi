from lindley.checks import Array

TARGET_LANES: int

def sweep(
    values: Array,
    places: Array,
    starts: Array,
    by_rows: bool,
    count: int,
    code: float,
    targets: Array,
) -> Array: ...
