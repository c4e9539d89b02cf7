"""The Sobol sequence. Its first dimensions are made here, as SciPy's take half a second to load."""

from __future__ import annotations

import numpy as np

from lindley.checks import Array

BITS = 30
# Joe and Kuo's (2008) primitive polynomials and first direction numbers, from the second dimension.
_DIMENSIONS = (
    (3, 1), (7, 1, 3), (11, 1, 3, 1), (13, 1, 1, 1), (19, 1, 1, 3, 3), (25, 1, 3, 5, 13),
    (37, 1, 1, 5, 5, 17), (41, 1, 1, 5, 5, 5), (47, 1, 1, 7, 11, 19), (55, 1, 1, 5, 1, 1),
    (59, 1, 1, 1, 3, 11), (61, 1, 3, 5, 5, 31), (67, 1, 3, 3, 9, 7, 49), (91, 1, 1, 1, 15, 21, 21),
    (97, 1, 3, 1, 13, 27, 49), (103, 1, 1, 1, 15, 7, 5), (109, 1, 3, 1, 15, 13, 25),
    (115, 1, 1, 5, 5, 19, 61), (131, 1, 3, 7, 11, 23, 15, 103), (137, 1, 3, 7, 13, 13, 15, 69),
    (143, 1, 1, 3, 13, 7, 35, 63), (145, 1, 3, 5, 9, 1, 25, 53), (157, 1, 3, 1, 13, 9, 35, 107),
    (167, 1, 3, 1, 5, 27, 61, 31), (171, 1, 1, 5, 11, 19, 41, 61), (185, 1, 3, 5, 3, 3, 13, 69),
    (191, 1, 1, 7, 13, 1, 19, 1), (193, 1, 3, 7, 5, 13, 19, 59), (203, 1, 1, 3, 9, 25, 29, 41),
    (211, 1, 3, 5, 13, 23, 1, 55), (213, 1, 3, 7, 3, 13, 59, 17),
)  # fmt: skip


def sobol_points(d: int, power: int) -> Array:
    """The first 2^power points in d dimensions, in multiples of 2^-BITS."""
    if d > 1 + len(_DIMENSIONS):
        from scipy.stats import qmc

        points = qmc.Sobol(d, scramble=False, bits=BITS).random_base2(power)
        return (points * 2**BITS).astype(np.int32)
    numbers = [[1] * power, *(_numbers(own[0], own[1:], power) for own in _DIMENSIONS[: d - 1])]
    directions = (np.array(numbers) << BITS - 1 - np.arange(power)).T.astype(np.int32)
    points = np.zeros((1, d), np.int32)
    # In Gray's order, each new direction goes with the points so far from the last to the first.
    for direction in directions:
        points = np.concatenate([points, points[::-1] ^ direction])
    return points


def _numbers(polynomial: int, first: tuple[int, ...], count: int) -> list[int]:
    """m_k = m_(k-s) ⊕ Σ 2^j a_j m_(k-j), for the polynomial x^s + a_1 x^(s-1) + ... + a_s."""
    numbers, degree = list(first), len(first)
    while len(numbers) < count:
        number = numbers[-degree]
        for j in range(1, degree + 1):
            if polynomial >> degree - j & 1:
                number ^= numbers[-j] << j
        numbers.append(number)
    return numbers[:count]
