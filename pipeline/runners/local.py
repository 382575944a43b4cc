"""Uses all local cores from within a Beam job.

Beam's own `multi_processing` and `multi_threading` modes open unauthenticated gRPC ports on every
network interface, and the first takes seconds to start. So the job runs in memory, and its one
step hands the tasks to a pool of processes.
"""

import concurrent.futures
import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

_pools: list[concurrent.futures.Executor] = []  # Beam pickles its steps, so they cannot hold one.


def _follow_parent(_work: Callable[[str], None]) -> None:
    """Ends the worker when its parent ends, however that happens. Passing `_work` imports it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def worker_pool(tasks: int, work: Callable[[str], None]) -> Iterator[bool]:
    """Starts workers for `pooled_map` while Beam is being imported. Yields whether it did."""
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    workers = min(tasks, len(usable) if usable else os.cpu_count() or 1)
    if workers < 2:
        yield False
        return
    context = multiprocessing.get_context("spawn")
    _pools.append(concurrent.futures.ProcessPoolExecutor(workers, context, _follow_parent, (work,)))
    try:
        for _ in range(workers):
            _pools[-1].submit(int)
        yield True
    finally:
        _pools.pop().shutdown(cancel_futures=True)


def current_pool() -> concurrent.futures.Executor:
    """The pool of the enclosing `worker_pool`."""
    return _pools[-1]


def pooled_map(work: Callable[[str], None]) -> Any:
    """A Beam transform that runs `work` on each element in the pool."""
    import apache_beam as beam

    class RunInPool(beam.DoFn):
        def start_bundle(self) -> None:
            self._futures: list[concurrent.futures.Future[None]] = []

        def process(self, task: str) -> None:
            self._futures.append(current_pool().submit(work, task))

        def finish_bundle(self) -> None:
            done = concurrent.futures.as_completed(self._futures)
            for future in tqdm(done, "records", len(self._futures), leave=False, disable=None):
                future.result()

    return beam.ParDo(RunInPool())
