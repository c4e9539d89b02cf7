from lindley.checks import Array

HELLINGER: int
BOUNDS: int
KL: int
KL_VARIANCE: int

def totals(
    kind: int,
    mean_a: Array,
    rows_a: Array,
    sigma_a: Array,
    mean_b: Array,
    rows_b: Array,
    sigma_b: Array,
    total: Array,
    peak: Array,
) -> None: ...
def finish(
    kind: int, n: float, sigma_a: Array, sigma_b: Array, total: Array, peak: Array
) -> None: ...
def one(
    kind: int, mean_a: Array, sigma_a: float, mean_b: Array, sigma_b: float
) -> tuple[float, float] | None: ...
