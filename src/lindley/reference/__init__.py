"""The papers in plain Python, to be read beside them.

Nothing here uses NumPy or compiled code. It is the yardstick of the tests and benchmarks, and
never a fallback.
"""

from lindley.reference.distances import (
    hellinger,
    hellinger_bounds,
    kl,
    kl_variance,
    kolmogorov_frequencies,
    kolmogorov_log_bound,
)
from lindley.reference.families import bartlett_excess, cumulant_sums, log_bf_from_deviance, newton
from lindley.reference.groups import compare_groups
from lindley.reference.linear import coefficients, compare, log_bf, rss, scan, sequential
from lindley.reference.mixed import anova_log_bf, effective_sizes, mixed_log_bf
from lindley.reference.noise import log_variance, noise_moments, sandwich, serial_log_bf
from lindley.reference.scans import robust_scan
from lindley.reference.selection import inclusion
from lindley.reference.sequences import self_normalised
from lindley.reference.smooth import smooth_log_bf

__all__ = [
    "anova_log_bf",
    "bartlett_excess",
    "coefficients",
    "compare",
    "compare_groups",
    "cumulant_sums",
    "effective_sizes",
    "hellinger",
    "hellinger_bounds",
    "inclusion",
    "kl",
    "kl_variance",
    "kolmogorov_frequencies",
    "kolmogorov_log_bound",
    "log_bf",
    "log_bf_from_deviance",
    "log_variance",
    "mixed_log_bf",
    "newton",
    "noise_moments",
    "robust_scan",
    "rss",
    "sandwich",
    "scan",
    "self_normalised",
    "sequential",
    "serial_log_bf",
    "smooth_log_bf",
]
