from collections.abc import Callable

from lindley.checks import Array

def climb(log_f: Callable[[Array], Array], start: Array) -> tuple[Array, Array]: ...
def flood(
    log_f: Callable[[Array], Array],
    centre: Array,
    axes: Array,
    step: float,
    depth: float,
    seeds: Array,
) -> tuple[Array, Array, float]: ...
def draw(uniform: Array, points: Array, log_density: Array) -> tuple[Array, Array]: ...
