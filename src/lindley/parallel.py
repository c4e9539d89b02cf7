"""Threads and progress bars for long jobs.

Each call makes its own pool, because a shared one would not survive a fork. Callers cut their
work into tasks of well under a second, so that Ctrl-C is answered between them, and cut it the
same way for any number of threads, so that results do not depend on that number.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

from lindley.checks import whole_number

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


def thread_count(threads: int | None) -> int:
    """The number asked for, or else the cores that this process may use."""
    if threads is not None:
        return whole_number(threads, "threads", 1)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_order(
    work: Callable[[Task], Outcome], tasks: Iterable[Task], threads: int | None
) -> Iterator[Outcome]:
    """Yield work(task) for each task in turn, running only a few tasks ahead."""
    count = thread_count(threads)
    waiting = iter(tasks)
    first = list(islice(waiting, 2))
    if count == 1 or len(first) < 2:
        yield from map(work, chain(first, waiting))
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(count)
    running: deque[Future[Outcome]] = deque()
    try:
        for task in chain(first, waiting):
            running.append(pool.submit(work, task))
            if len(running) > 2 * count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def spans(total: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(total)."""
    if 0 < total <= size:
        return [slice(0, total)]
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def per_thread(make: Callable[[], Outcome]) -> Callable[[], Outcome]:
    """A function that gives each thread its own make(), built on first use."""
    from threading import get_ident

    made: dict[int, Outcome] = {}

    def own() -> Outcome:
        if get_ident() not in made:
            made[get_ident()] = make()
        return made[get_ident()]

    return own


def with_progress(
    items: Iterable[Task], total: int | None, label: str, progress: bool
) -> Iterable[Task]:
    """Show a bar on a terminal or in a notebook, once the work has taken a second."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (progress and watched) or total == 1:
        return items
    from tqdm import tqdm

    bar: Any = tqdm(items, total=total, desc=label, delay=1, leave=False)
    return bar
