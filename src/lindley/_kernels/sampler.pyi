from lindley._kernels.evidence import Tables
from lindley.checks import Array

class Sampler:
    def __init__(
        self,
        root: Array,
        floor: Array,
        starts: Array,
        widths: Array,
        children: tuple[Array, Array],
        parents: tuple[Array, Array],
        logits: Array,
        log_size_prior: Array,
        max_size: int,
        room: int,
        most_rank: int,
        most_columns: int,
        least_rate: float,
        tables: Tables,
    ) -> None: ...
    def run(
        self, start: Array, uniforms: Array, every: int, threshold: float, notable: int
    ) -> tuple[Array, float, Array, Array, Array]: ...
