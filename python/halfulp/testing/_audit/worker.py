"""A process that runs kernels, so that a crash or a hang costs one row and not the audit."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

T = TypeVar("T")


class WorkerLostError(Exception):
    """The message says how, in the words of a likely cause."""


class Worker:
    """Starts its process on the first call, and a new one after losing it."""

    def __init__(self, patience: float) -> None:
        self.patience = patience  # in seconds, for one call
        self._running: tuple[BaseProcess, Connection] | None = None
        self._is_closed = False

    def call(self, function: Callable[..., T], *args: Any) -> T:
        if self._is_closed:
            raise WorkerLostError("was stopped")
        was_used = self._running is not None
        process, pipe = self._running = self._running or _start()
        try:
            pipe.send((function, args))
            if not pipe.poll(self.patience):
                self._stop()
                raise WorkerLostError("hangs")
            result: T | Exception = pipe.recv()
        except (EOFError, ConnectionError):
            process.join()
            self._stop()
            if was_used:  # an earlier kernel may have corrupted the heap: blame only a repeat
                return self.call(function, *args)
            code = process.exitcode or 0
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise WorkerLostError(f"crashes ({how})") from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        """Also ends a call that another thread is waiting in."""
        self._is_closed = True
        self._stop()

    def _stop(self) -> None:
        running, self._running = self._running, None
        if running:
            running[0].kill()
            running[0].join()


def _start() -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")  # CUDA and OpenMP do not survive a fork
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=[theirs], daemon=True)
    process.start()
    theirs.close()
    return process, ours


def _serve(pipe: Connection) -> None:
    with open(os.devnull, "w") as null:  # the frameworks' logs would break up the table
        os.dup2(null.fileno(), 1)
        os.dup2(null.fileno(), 2)
    while True:
        function, args = pipe.recv()
        try:
            result = function(*args)
        except Exception as error:
            result = error
        pipe.send(result)
