from lindley.checks import Array

FIRST_TARGETS: int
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
def entries_in(places: Array, is_wanted: Array) -> Array: ...
