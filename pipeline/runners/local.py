"""Uses all local cores from within a Beam job.

Beam's own `multi_processing` and `multi_threading` modes open unauthenticated gRPC ports on every
network interface, and the first takes seconds to start. So the job runs in memory, and its one
step waits for a pool of processes, which set to work while Beam is still being imported.
"""

import concurrent.futures
import contextlib
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence

from tqdm import tqdm

from tfrecords_tools.common.prefetching import usable_cores

_started: dict[str, concurrent.futures.Future[None]] = {}
"""By task. Beam pickles its steps, so they cannot hold these."""


def _follow_parent() -> None:
    """Ends the worker when its parent ends, however that happens."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # They are about odd metadata.

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def worker_pool(tasks: Sequence[str], work: Callable[[str], None]) -> Iterator[bool]:
    """Starts `work` on each task, if there are cores to share them. Yields whether it did."""
    workers = min(len(tasks), usable_cores())
    if workers < 2:
        yield False
        return
    context = multiprocessing.get_context("spawn")
    pool = concurrent.futures.ProcessPoolExecutor(workers, context, _follow_parent)
    try:
        with tqdm(None, "records", len(tasks), leave=False, disable=None) as bar:
            for task in tasks:
                _started[task] = pool.submit(work, task)
                _started[task].add_done_callback(lambda _: bar.update())
            yield True
    finally:
        _started.clear()
        pool.shutdown(cancel_futures=True)


def wait_for(task: str) -> None:
    """The Beam step for a task of the enclosing `worker_pool`."""
    _started[task].result()
