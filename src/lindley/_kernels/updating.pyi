from lindley.checks import Array

def update(
    r: Array,
    sizes: Array,
    rows: Array,
    shift: Array,
    tolerance: Array,
    roots: Array,
    null: int,
    out: Array,
) -> None: ...
