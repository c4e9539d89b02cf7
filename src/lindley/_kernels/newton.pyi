from lindley.checks import Array

LOGIT: int
LOG: int
COX: int

class Fitter:
    def __init__(
        self,
        kind: int,
        x: Array,
        y: Array,
        weight: Array,
        offset: Array,
        anchor: Array,
        extra: float,
        widest: int,
    ) -> None: ...
    def fit(
        self,
        columns: Array,
        beta: Array,
        tolerance: float,
        penalty: Array | None = None,
        pull: Array | None = None,
    ) -> tuple[float, Array, bool]: ...
    def evaluate(self, columns: Array, beta: Array) -> tuple[float, Array, Array, Array]: ...
    def fit_many(
        self, models: Array, curvature: Array, pull: Array, accepted: float, tolerance: float
    ) -> Array: ...

def peaks(models: Array, curvature: Array, pull: Array) -> Array: ...
def fit_beside(null: Fitter, candidates: Array, rare: float, tolerance: float) -> Array: ...
def excess(models: Array, shared: int, x: Array, skewness: Array, kurtosis: Array) -> Array: ...
