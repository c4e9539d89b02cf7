from lindley.checks import Array

class RunningNoise:
    def __init__(self, q: int) -> None: ...

def update(
    r: Array,
    sizes: Array,
    rows: Array,
    shift: Array,
    tolerance: Array,
    roots: Array,
    null: int,
    out: Array,
    noise: RunningNoise | None = None,
) -> None: ...
