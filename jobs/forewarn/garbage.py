"""At Python's own threshold, a third of the time to load libraries or to read resources goes to collecting garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

THRESHOLD = 200_000


@contextmanager
def seldom_collected() -> Iterator[None]:
    before = gc.get_threshold()[0]
    gc.set_threshold(THRESHOLD)
    try:
        yield
    finally:
        if before != THRESHOLD:  # or the caller chose it, or another thread will put it back
            gc.set_threshold(before)
