from numpy.typing import DTypeLike

from lindley.checks import Array

TARGET_GROUP: int
NARROW_TARGETS: int
EXTRA_SUMS: int

def empty_range(dtype: DTypeLike) -> Array: ...
def sweep(
    x: Array, careful: bool, code: float, targets: Array, sums: Array, seen: Array | None = None
) -> None: ...
def survey(sums: Array) -> tuple[bool, bool, int]: ...
def clean(
    x: Array,
    code: float,
    targets: Array,
    sums: Array,
    first: int,
    rows: int,
    out: Array,
    seen: Array | None = None,
) -> None: ...
def list_gaps(x: Array, code: float, used: Array) -> tuple[Array, Array]: ...
