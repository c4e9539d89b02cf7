from lindley.checks import Array

TERMS: int

def whiten(
    u: Array, scale: Array, rates: Array, heights: Array, rows: Array
) -> tuple[Array, float]: ...
