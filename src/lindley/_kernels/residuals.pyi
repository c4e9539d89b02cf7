from lindley.checks import Array

def extremes(
    arrays: list[Array],
    root_weights: Array | None,
    order: Array,
    scaling: Array,
    triangle: Array,
    kept: int,
    rss: float,
    hidden: Array | None,
    hidden_is_tested: bool,
) -> tuple[tuple[float, int], tuple[float, int]]: ...
