"""Runs two training workers. Start it under `unshare`: they listen on every interface.

Arguments: the model folder, then `train`'s other flags. It kills the workers in mid-run, restarts
both, and prints the step that the run had reached and both exit statuses.
"""

import fcntl
import json
import socket
import struct
import sys
import time

from srn_tf.training import checkpoints
from tests import helpers


def raise_loopback():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
    fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 0x41))  # SIOCSIFFLAGS: up


def start_workers(flags, port):
    cluster = {"worker": [f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"]}
    tasks = ({"cluster": cluster, "task": {"type": "worker", "index": index}} for index in (0, 1))
    return [helpers.start("srn_tf.train", *flags, TF_CONFIG=json.dumps(task)) for task in tasks]


if __name__ == "__main__":
    raise_loopback()
    model_dir, flags = sys.argv[1], [f"--model_dir={sys.argv[1]}", *sys.argv[2:]]
    workers = start_workers(flags, 20000)
    while all(w.poll() is None for w in workers) and not checkpoints._existing(model_dir):
        time.sleep(0.05)
    for worker in reversed(workers):
        worker.kill()
        print(helpers.finish(worker)[2], file=sys.stderr)
    stopped = checkpoints.load_newest(model_dir)
    results = [helpers.finish(worker, 1200) for worker in start_workers(flags, 20010)]
    print(*(result[2] for result in results), file=sys.stderr)
    print(
        json.dumps({"killed_at": [stopped.phase, stopped.step], "exits": [r[0] for r in results]})
    )
