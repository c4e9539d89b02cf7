"""Refusing, before any work is done, a result that would not fit in memory."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from lindley.checks import Array

# For threads, their buffers and libraries yet to load. A smaller result is not worth a check.
_HEADROOM = 1 << 28
# A container's limit, under the two versions of Linux's control groups.
_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_memory(size: float, what: str, remedy: str) -> None:
    """Raise ValueError unless this process can have `size` more bytes, for `what`."""
    if size < _HEADROOM // 4:
        return
    if size + _HEADROOM < _available():
        # Untouched memory costs nothing to reserve, and is refused under a cap such as `ulimit -v`.
        with suppress(MemoryError, ValueError):
            np.empty(int(size) + _HEADROOM, np.uint8)
            return
    raise ValueError(
        f"{what} would take {size / 1e9:,.1f} GB, which is more memory than is free; {remedy}"
    )


def require_memory_to_broadcast(shape: tuple[int, ...], arguments: Iterable[Array]) -> None:
    """Space for floats of this shape, and for a copy of each argument that is stretched to it."""
    copies = 1 + len([a for a in arguments if a.ndim and a.shape != shape])
    require_memory(8 * copies * math.prod(shape), "the broadcast result", "go in batches")


def _available() -> float:
    """The bytes that Linux could supply, which can be far fewer than it lets a process reserve."""
    sizes = [math.inf]
    with suppress(OSError):
        free = re.findall(r"(?:MemAvailable|SwapFree): *(\d+)", Path("/proc/meminfo").read_text())
        sizes.append(1024 * sum(map(int, free)) or math.inf)
    for path in _LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes)


def aligned_zeros(rows: int, width: int, dtype: type = np.float64) -> Array:
    """A matrix, padded so that each of its rows starts a cache line."""
    size = np.dtype(dtype).itemsize
    width += -width % (64 // size)
    memory: Array = np.zeros(rows * width + 64, dtype)
    start = -memory.ctypes.data % 64 // size
    return memory[start : start + rows * width].reshape(rows, width)
