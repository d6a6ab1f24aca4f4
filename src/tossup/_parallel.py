"""Run a kernel over a batch in chunks, on one thread or several."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tossup._checks import whole_number

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from threading import Event

    from tossup._progress import Progress


def thread_count(workers: int) -> int:
    """Read `workers` as SciPy does: a number of threads, or -1 for one per CPU."""
    if workers == -1:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return whole_number(workers, "workers (or -1 for all CPUs)", 1)


def in_chunks(
    work: Callable[[slice], None],
    size: int,
    chunk: int,
    workers: int,
    progress: Progress | None = None,
    abandoned: Event | None = None,
) -> None:
    """Call `work` on consecutive slices of range(size). Ctrl-C takes effect between them.

    If several slices raise, the first one's error is the one seen, whatever the number of workers.
    With several threads, `abandoned` is set on an error or on Ctrl-C, so that long work can watch it and return early.
    """
    threads = thread_count(workers)
    if 0 < size <= chunk:
        work(slice(0, size))
        return
    slices = (slice(start, min(start + chunk, size)) for start in range(0, size, chunk))

    def finish(results: Iterable[None]) -> None:
        for done, _ in enumerate(results, 1):
            if progress is not None:
                progress.show(f"{min(done * chunk, size):,} of {size:,}")

    if threads == 1:
        finish(map(work, slices))
        return

    from concurrent.futures import ThreadPoolExecutor

    # Each call has its own pool, since one that outlived a fork would hang in the child.
    pool = ThreadPoolExecutor(threads)
    try:
        finish(pool.map(work, slices))
    finally:
        if abandoned is not None:
            abandoned.set()
        pool.shutdown(cancel_futures=True)
