"""How long work reports its progress."""

import time
from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # the step, how much of it is done, and its total

_LOG_EVERY_SECONDS = 15


def silent(step: str, done: int, total: int) -> None:
    """Report nothing."""


def log_progress(write: Callable[[str], object] = print) -> Progress:
    """A line when a step ends, and an occasional one while it runs."""
    last = time.monotonic()

    def report(step: str, done: int, total: int) -> None:
        nonlocal last
        if done == total > 1 or time.monotonic() - last > _LOG_EVERY_SECONDS:
            last = time.monotonic()
            write(f"{step}: {done:,} of {total:,}")

    return report
