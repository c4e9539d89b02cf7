from lindley.checks import Array

def whitened_products(
    rows: Array, gaps: Array, log_size: Array, sign: Array, white: Array
) -> tuple[Array, Array]: ...
def whiten(
    rows: Array, gaps: Array, log_size: float, sign: float, white: float, out: Array
) -> float: ...
