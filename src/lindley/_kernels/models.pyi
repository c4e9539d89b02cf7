from lindley.checks import Array

def fit(
    root: Array, floor: Array, starts: Array, models: Array, widest: int, coefficients: bool = True
) -> tuple[Array, Array, Array, Array]: ...
