"""Decoders are C libraries, so a damaged file could crash or hang one. That must cost one image and no more."""

import faulthandler
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Self

import numpy as np
from numpy.typing import NDArray

from forewarn_models.radiograph import RefusedImageError, preprocess
from forewarn_schemas.recipe import Preprocessing
from forewarn_schemas.statuses import Reason

DECODE_SECONDS = 120


@contextmanager
def watchdog() -> Iterator[None]:
    """End the process if the block takes too long. It is for processes whose death somebody handles."""
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        faulthandler.dump_traceback_later(DECODE_SECONDS, exit=True, file=nowhere)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the answers
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            pickle.dump(None, answers)  # ready
            answers.flush()
            request = pickle.load(sys.stdin.buffer)
            try:
                with watchdog():
                    pickle.dump(preprocess(*request), answers)
            except RefusedImageError as refusal:
                pickle.dump((refusal.reason, refusal.detail), answers)


class Decoders:
    """`preprocess` in other processes, one for each thread that calls at once."""

    def __init__(self) -> None:
        self._idle = SimpleQueue[subprocess.Popen[bytes]]()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self) -> Self:
        self._idle.put(self._start())  # it loads its libraries while the caller does
        return self

    def __exit__(self, *_: object) -> None:
        while not self._idle.empty():
            _stop(self._idle.get())

    def __call__(self, content: bytes, preprocessing: Preprocessing) -> NDArray[np.uint16]:
        try:
            process = self._idle.get_nowait()
        except Empty:
            process = self._start()
        assert process.stdin and process.stdout
        pickle.load(process.stdout)  # a process that cannot start is no fault of the image's
        try:
            pickle.dump((content, preprocessing), process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except EOFError, OSError, pickle.UnpicklingError:
            _stop(process)
            raise RefusedImageError(Reason.UNREADABLE, "it crashed its decoder, or took too long") from None
        self._idle.put(process)
        if isinstance(answer, tuple):
            raise RefusedImageError(*answer)
        return np.asarray(answer, dtype=np.uint16)


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
