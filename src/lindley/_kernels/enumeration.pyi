from lindley._kernels.evidence import Tables
from lindley.checks import Array

MOST_COLUMNS: int

class Walker:
    best: tuple[Array, Array]
    sampled: tuple[Array, Array]
    def __init__(
        self,
        triangle: Array,
        floor: Array,
        term_of: Array,
        margins: Array,
        orders: Array,
        logits: Array,
        log_count_prior: Array,
        max_size: int,
        max_rank: int,
        noise_factor: float,
        tables: Tables,
        best: int,
        sampled: int,
    ) -> None: ...
    def run(self, fixed: int, prefix: int) -> tuple[Array, Array, Array]: ...
