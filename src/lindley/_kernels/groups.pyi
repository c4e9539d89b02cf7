from lindley.checks import Array

def deviate(
    rows: Array, groups: Array, weights: Array | None, means: Array, mass: Array
) -> None: ...
