"""Contestants run in processes of their own, and take turns so that they share the noise."""

import contextlib
import json
import os
import pathlib
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

ROOT = pathlib.Path(__file__).parent.parent
_KEPT_TIMERS = 4

Timer = Callable[[], float]
"""Does one round of work, and returns the seconds for each unit of it."""


def timer(work: Callable[[], Any], repeats: int, units: float = 1, warm_up: int = 1) -> Timer:
    """Times `repeats` calls of `work`, each of which does `units` units."""

    def run() -> float:
        for _ in range(warm_up):
            work()
        started = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - started) / (repeats * units)

    return run


def serve(cases: Sequence[Callable[..., Any]]) -> None:
    """A worker's main loop: answers each [case, arguments] line with a line of JSON.

    A case that returns a timer is prepared once, and answers with one round each time.
    """
    by_name = {case.__name__: case for case in cases}
    timers: dict[str, Timer] = {}
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    for line in sys.stdin:
        case, arguments = json.loads(line)
        result = timers.get(line) or by_name[case](**arguments)
        if callable(result) and line not in timers:
            timers = dict(list(timers.items())[-_KEPT_TIMERS:]) | {line: result}
            result()
        print(json.dumps(result() if callable(result) else result), file=answers)


class Worker:
    """The other end of `serve`."""

    def __init__(self, python: str, module: str) -> None:
        self._process = subprocess.Popen(
            [python, "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
        )

    def ask(self, name: str, **arguments: Any) -> Any:
        """The worker's answer."""
        assert self._process.stdin and self._process.stdout
        print(json.dumps([name, arguments]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def case(self, name: str, **arguments: Any) -> Timer:
        """A timer that runs in the worker."""

        def run() -> float:
            seconds = float(self.ask(name, **arguments))
            time.sleep(0.3)  # Its prefetching and its spinning threads come to rest.
            return seconds

        return run

    def close(self) -> None:
        """Ends the worker."""
        self._process.terminate()
        self._process.wait()


def command(module: str, *arguments: object, python: str = sys.executable) -> str:
    """Runs one of the project's commands, and returns what it printed."""
    words = [python, "-m", module, *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT).stdout


def watched(module: str, *arguments: object) -> tuple[float, int]:
    """Runs a command: (seconds, the largest private bytes of any of its processes)."""
    import psutil

    started, peak = time.perf_counter(), 0
    words = [sys.executable, "-m", module, *map(str, arguments)]
    job = psutil.Popen(words, stdout=subprocess.DEVNULL, cwd=ROOT)
    while job.poll() is None:
        with contextlib.suppress(psutil.Error):
            sets = (process.memory_info() for process in (job, *job.children(recursive=True)))
            peak = max(peak, *(memory.rss - memory.shared for memory in sets))
        time.sleep(0.1)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, words)
    return time.perf_counter() - started, peak


def command_timer(module: str, *arguments: object, fresh: pathlib.Path | None = None) -> Timer:
    """Times a whole command, start-up included, after removing its output folder `fresh`."""
    measure = timer(lambda: command(module, *arguments), 1, warm_up=0)

    def run() -> float:
        if fresh:
            shutil.rmtree(fresh, ignore_errors=True)
        return measure()

    return run


def peer_python() -> str:
    """The interpreter of the peers' own environment, which is made on first use."""
    folder, wanted = ROOT / ".venv-peers", ROOT / "benchmarks/peer-requirements.txt"
    python, installed = folder / "bin/python", folder / wanted.name
    if not installed.exists() or installed.read_text() != wanted.read_text():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [str(python), "-m", "pip", "install", "-q", "-r", str(wanted)]
        subprocess.run(install, check=True, stdout=sys.stderr)
        shutil.copy(wanted, installed)
    return str(python)
