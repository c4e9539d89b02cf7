from lindley.checks import Array

LEAST_SLACK: float
HEAVY: float
FEW_DF: int
ROWS_FOR_PAIRS: int
N_MOMENTS: int

class Pass:
    def __init__(
        self,
        arrays: list[Array],
        root_weights: Array | None,
        order: list[int],
        scaling: Array,
        triangle: Array,
        kept: int,
        levels: tuple[Array, Array, bool] | None,
        offsets: list[tuple[Array, Array]],
        unread_leverage: Array | None = None,
    ) -> None: ...
    def project(self) -> Array: ...
    def extremes(
        self, explained: float, rss: float
    ) -> tuple[tuple[float, int], tuple[float, int]]: ...
    def moments(
        self, sigma: float, gap: float, tested: float, leverage: float, with_pairs: bool
    ) -> Array: ...

def add_by_group(left: Array, right: Array, groups: Array, out: Array) -> None: ...
def fault(sums: Array, pairs: float, q: float, df: float, f2: float) -> int: ...
def ratio_variance(squares: float, q: float, df: float, pooled: float = 0.0) -> float: ...
def chi_square_deviate(ratio: float, variance: float) -> float: ...
def kurtosis_deviate(kurtosis: float, n: float) -> float: ...
