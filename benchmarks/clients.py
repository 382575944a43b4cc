"""Starts a server on 127.0.0.1, and calls it from several clients at once."""

import concurrent.futures
import contextlib
import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.workers import ROOT

_STARTING_SECONDS = 300
_FORM = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%s\r\n--x--\r\n'


@contextlib.contextmanager
def server(*words: object) -> Iterator[tuple[int, int]]:
    """Runs a command that takes `--host` and `--port`. Yields its port and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*map(str, words), "--host=127.0.0.1", f"--port={port}"]
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + _STARTING_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            link = http.client.HTTPConnection("127.0.0.1", port, timeout=_STARTING_SECONDS)
            with contextlib.suppress(OSError), contextlib.closing(link):
                link.request("GET", "/healthz")
                link.getresponse()
                break
            time.sleep(0.2)
        yield port, process.pid
    finally:
        process.terminate()
        process.wait()


def post_all(port: int, images: Sequence[bytes], clients: int) -> list[tuple[int, Any]]:
    """The status and the answer for each image. Each client keeps its connection."""

    def client(share: Sequence[bytes]) -> list[tuple[int, Any]]:
        answers = []
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as link:
            for image in share:
                headers = {"Content-Type": "multipart/form-data; boundary=x"}
                link.request("POST", "/predict", _FORM % image, headers)
                response = link.getresponse()
                answers.append((response.status, json.loads(response.read())))
        return answers

    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        shares = list(pool.map(client, (images[first::clients] for first in range(clients))))
    return [shares[number % clients][number // clients] for number in range(len(images))]
