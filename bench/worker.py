"""A process to measure in, so that a crash, a hang or a CUDA fault loses one case."""

import contextlib
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Self

import psutil


class Worker:
    """Starts at the first call, and again at the first one after `stop`."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def call(
        self, function: Callable[..., Any], *arguments: Any, limit: float | None = None
    ) -> Any:
        if self._pool is None:
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._process = psutil.Process(pool.submit(os.getpid).result())
            self._pool = pool
        future = self._pool.submit(function, *arguments)
        try:
            future.exception(limit)
        except TimeoutError:
            self.stop()
            raise TimeoutError(f"stopped after {limit:.0f} s") from None
        return future.result()

    def stop(self) -> None:
        if self._pool is None:
            return
        processes = [self._process]
        with contextlib.suppress(psutil.NoSuchProcess):
            processes += self._process.children(recursive=True)
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._pool.shutdown()
        self._pool = None
