"""Sends 10,000 requests from 32 clients to `srn_tf.serve`, across a change of version.

Some images are damaged and some oversized. Every answer is held against Python's. The model is
a Conv-4 at 84 px, so that the server's own work counts for more than the network's.

Example:
  python -m benchmarks.load
"""

import collections
import pathlib
import sys
import tempfile
import threading
from typing import Any

import psutil

from benchmarks import clients, generated
from srn_tf import Classifier, Prediction
from srn_tf.models import presets
from srn_tf.serving.http.guards import MAX_BODY_BYTES
from srn_tf.serving.versions import CURRENT_BANK, CURRENT_MODEL
from tfrecords_tools.common import cli

_ROUNDS = 10
_REQUESTS_PER_ROUND = 1000
_CLIENTS = 32


def _matches(row: dict[str, Any], expected: Prediction) -> bool:
    names = [name for name in row["class_names"] if name]
    near = abs(row["probabilities"][0] - expected.probability) < 1e-3
    same = (row["known"], row["error"]) == (expected.known, expected.error)
    return near and same and names == [name for name, _ in expected.ranking]


@cli.command(__doc__)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    good = [generated.jpeg(320, 240, seed) for seed in range(36)]
    images = [*good[6:], good[0][:2000], b"junk"]
    with tempfile.TemporaryDirectory() as scratch:
        output = pathlib.Path(scratch)
        presets.starting_model("conv4", 84).save(output / CURRENT_MODEL)
        first = Classifier.load(output / CURRENT_MODEL).enroll({str(n): good[n] for n in range(4)})
        expected = {"the first version": first.predict(images, 5)}
        first.save(output / CURRENT_BANK)
        second = first.enroll("new", good[4:6])
        expected["the second version"] = second.predict(images, 5)
        requests = [images[n % len(images)] for n in range(_REQUESTS_PER_ROUND - 1)]
        tally: collections.Counter[str] = collections.Counter()
        megabytes = []
        with clients.server(sys.executable, "-m", "srn_tf.serve", f"--output_dir={output}") as (
            port,
            pid,
        ):
            for done in range(_ROUNDS):
                if done == _ROUNDS // 2:
                    threading.Timer(2, second.save, [output / CURRENT_BANK]).start()
                *answers, (oversized, _) = clients.post_all(
                    port, [*requests, bytes(MAX_BODY_BYTES)], _CLIENTS
                )
                tally["refused as oversized" if oversized == 413 else "wrong"] += 1
                for number, (status, answer) in enumerate(answers):
                    right = (
                        f"answered as {version} would"
                        for version, predictions in expected.items()
                        if status == 200
                        and _matches(answer["predictions"][0], predictions[number % len(images)])
                    )
                    tally[next(right, "wrong")] += 1
                megabytes.append(psutil.Process(pid).memory_info().rss >> 20)
    print("\n".join(f"{count:,} {outcome}" for outcome, count in ({"wrong": 0} | tally).items()))
    print("Megabytes after each thousand:", *megabytes)


if __name__ == "__main__":
    main()
