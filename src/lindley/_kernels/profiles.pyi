from lindley.checks import Array

def profile(
    grams: Array, width: int, along: Array, g: Array, is_tridiagonal: bool = False
) -> Array: ...
