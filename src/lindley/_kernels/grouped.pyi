from lindley.checks import Array

STATUSES: tuple[str, ...]

class Groups:
    def __init__(
        self,
        values: Array,
        weights: Array | None,
        starts: Array,
        rounding: Array,
        n_null: int,
        has_constant: bool,
    ) -> None: ...
    def fits(self, checks: bool) -> Array: ...
    def sandwiches(self, groups: Array, few_df: float, uncapped: int) -> list[Array]: ...

def in_groups(codes: Array, count: int) -> tuple[Array, Array | None]: ...
