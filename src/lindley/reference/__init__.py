"""The papers in plain Python, to be read beside them.

Nothing here uses NumPy or compiled code. It is the yardstick of the tests and benchmarks, and
never a fallback.
"""

from lindley.reference.linear import log_bf, rss
from lindley.reference.smooth import smooth_log_bf

__all__ = ["log_bf", "rss", "smooth_log_bf"]
