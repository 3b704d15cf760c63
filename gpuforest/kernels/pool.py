"""Python calls in other threads, at any time in a process's life.

`ThreadPoolExecutor` refuses work once the main thread has ended, and holds up the exit
until its queue is empty. These threads are daemons if their caller is one.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_POLL_SECONDS = 0.2  # On Windows, Ctrl-C does not end a wait.


def try_to_start(thread: threading.Thread) -> bool:
    """Tell whether it started. None does in an exit hook, or past a system's limit."""
    try:
        thread.start()
    except RuntimeError:
        return False
    return True


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    """Yield results in order. On leaving early, calls under way are not waited for."""
    results: deque[Future[Result]] = deque(Future() for _ in items)
    jobs = deque(zip(items, results, strict=True))

    def work() -> None:
        while True:
            try:
                item, result = jobs.popleft()
            except IndexError:
                return
            try:
                result.set_result(function(item))
            except BaseException as error:
                result.set_exception(error)

    try:
        workers = (threading.Thread(None, work, "gpuforest") for _ in range(threads))
        started = list(filter(try_to_start, workers))
        if not started:
            yield from map(function, items)
            return
        while results:
            if results[0].done() or wait([results[0]], _POLL_SECONDS).done:
                yield results.popleft().result()
        for worker in started:
            worker.join()
    finally:
        jobs.clear()


def shielded(function: Callable[[], Result]) -> Result:
    """Make a call that Ctrl-C must not reach, while the caller stays open to it."""
    if threading.current_thread() is not threading.main_thread():
        return function()
    (result,) = map_in_threads(lambda _: function(), [None], 1)
    return result
