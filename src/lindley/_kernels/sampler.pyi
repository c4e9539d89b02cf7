from lindley._kernels.evidence import Tables
from lindley.checks import Array

class Sampler:
    def __init__(
        self,
        root: Array,
        gram: Array | None,
        floor: Array,
        starts: Array,
        margins: tuple[Array, Array],
        orders: Array,
        logits: Array,
        log_size_prior: Array,
        log_order_prior: Array,
        max_size: int,
        max_rank: int,
        df: float,
        tables: Tables,
    ) -> None: ...
    def run(
        self,
        start: Array,
        uniforms: Array,
        least_rate: Array,
        every: int,
        threshold: float,
        notable: int,
    ) -> tuple[Array, ...]: ...
