from collections.abc import Callable

from lindley.checks import Array

UNIFORMS: int

class Law:
    log_weights: list[float]
    cumulative: bytes

class Sweeper:
    steps: int
    def __init__(
        self,
        gram: Array,
        n_smooth: int,
        slots: Array,
        t: Array,
        log_mass: Array,
        df: float,
        lines_of: Callable[[bytes], tuple[Array, float]],
        lost: type[Exception],
    ) -> None: ...
    def step(
        self, state: Array, log_g: Array, log_chances: Array, place: int, uniform: Array
    ) -> Law: ...
    def sweeps(
        self,
        state: Array,
        log_g: Array,
        log_chances: Array,
        loose: Array,
        is_alike: Array,
        uniform: Array,
    ) -> tuple[Array, Array, Array, Array]: ...
