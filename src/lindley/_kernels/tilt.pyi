from lindley.checks import Array

OCTAVES: Array

def second_look(
    x: Array,
    code: float,
    rows: Array,
    columns: Array,
    leverage: Array,
    steps: Array,
    tables: Array,
    tests: Array,
    least_score: float,
) -> Array: ...
