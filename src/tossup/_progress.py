"""A line of progress for long runs, shown only at a terminal."""

from __future__ import annotations

import sys
import time
from typing import Self

# These are in seconds. A task that ends within the delay shows nothing, and a longer one is redrawn once a period.
_DELAY, _PERIOD = 1.0, 0.2


class Progress:
    """Shows a task's status on standard error. As a context manager, it clears its line at the end."""

    def __init__(self, task: str) -> None:
        self._task = task
        self._due = time.monotonic() + _DELAY
        self._width = 0

    def show(self, status: str) -> None:
        if time.monotonic() >= self._due and sys.stderr is not None and sys.stderr.isatty():
            self._due = time.monotonic() + _PERIOD
            self._write(f"{self._task}: {status}")

    def _write(self, line: str) -> None:
        print(line.ljust(self._width), end="\r", file=sys.stderr, flush=True)
        self._width = len(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._width:
            self._write("")
