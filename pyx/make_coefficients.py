"""Print the polynomial coefficients in vecmath.pxd. Needs mpmath."""

import mpmath as mp

mp.mp.dps = 60


def report(name, function, interval, terms):
    """Print a Chebyshev fit, lowest power first, and its largest error."""
    coefficients, error = mp.chebyfit(function, interval, terms, error=True)
    print(f"{name}: error {float(error):.1e}")
    for coefficient in reversed(coefficients):
        print(f"    {float(coefficient)!r}")


def exp_remainder(r):
    return mp.hyp1f1(1, 3, r) / 2


def atanh_remainder(z):
    return mp.hyp2f1(1, 1.5, 2.5, z) * 2 / 3


if __name__ == "__main__":
    half = mp.log(2) / 2
    report("(exp(r) - 1 - r) / r^2", exp_remainder, [-half, half], 11)
    report("(2 atanh(s) - 2s) / s^3 in z = s^2", atanh_remainder, [0, (3 - mp.sqrt(8)) ** 2], 7)
