from lindley.checks import Array

def fit(
    root: Array,
    floor: Array,
    starts: Array,
    models: Array,
    widest: int,
    coefficients: bool = True,
    gram: Array | None = None,
    place_of: Array | None = None,
) -> tuple[Array, Array, Array, Array]: ...
def best_pair(gram: Array, along: Array, scale: Array, r: Array) -> tuple[int, int]: ...
