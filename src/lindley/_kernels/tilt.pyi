from lindley.checks import Array

OCTAVES: Array
DEVIATE_MARGIN: float

class Looks:
    def __init__(
        self,
        columns: Array,
        leverage: Array,
        roots: Array | None,
        two_values: Array,
        tables: Array,
        tests: Array,
        highest_deviate: float,
    ) -> None: ...
    def at_dense(self, x: Array, code: float, rows: Array) -> Array: ...
    def at_sparse(
        self, values: Array, rows: Array, starts: Array, code: float, sandwiches: Array
    ) -> Array: ...
