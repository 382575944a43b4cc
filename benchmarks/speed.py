"""Times srn-tf beside its peers, in turns, and prints the table of docs/speed.md.

The first run installs the peers in .venv-peers (about 6 GB). Leave the machine idle meanwhile.

Example:
  python -m benchmarks.speed --only=conv4
"""

import contextlib
import json
import logging
import pathlib
import re
import statistics
import sys
import tempfile
from typing import Any

from benchmarks import workers
from benchmarks.contests import Contest, Contests
from srn_tf.runtimes import startup
from tfrecords_tools.common import cli
from tfrecords_tools.common.options import Flag

_logger = logging.getLogger("benchmarks.speed")


def _measure(name: str, contest: Contest, rounds: int) -> list[dict[str, Any]]:
    default, rivals = contest
    timers = (timer for rival in rivals for timer in (rival.ours or default, *rival.timers))
    times: dict[Any, list[float]] = {timer: [] for timer in timers}
    for _ in range(rounds):
        for measure, found in times.items():
            found.append(measure())
    rows = []
    for rival in rivals:
        ours = rival.ours or default
        theirs = [
            rival.scale * t for t in min((times[t] for t in rival.timers), key=statistics.median)
        ]
        ratios = [their / our for their, our in zip(theirs, times[ours], strict=True)]
        rows.append(
            {
                "name": f"{name} / {rival.name}",
                "ratio": statistics.median(ratios),
                "spread": [min(ratios), max(ratios)],
                "target": rival.target,
                "seconds": statistics.median(times[ours]),
                "peer_seconds": statistics.median(theirs),
            }
        )
    return rows


def _line(row: dict[str, Any]) -> str:
    def duration(seconds: float) -> str:
        return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"

    ratio = "{:.2f} ({:.2f} to {:.2f})".format(row["ratio"], *row["spread"])
    verdict = f"{row['target']:g}, {'met' if row['ratio'] >= row['target'] else 'missed'}"
    times = map(duration, (row["seconds"], row["peer_seconds"]))
    cells = [*row["name"].split(" / "), *times, ratio, verdict if row["target"] else ""]
    return f"| {' | '.join(cells)} |"


@cli.command(
    __doc__,
    Flag("only", "", "Run only the work whose name matches this regular expression."),
    Flag("rounds", 3, "Turns that each contestant takes.", minimum=1),
    cli.JSON,
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    startup.import_tensorflow()
    from srn_tf.training.devices import fastest_precision

    precision, rows = fastest_precision([]), []
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(workers.Worker(workers.peer_python(), "benchmarks.peers")) as peers,
        contextlib.closing(workers.Worker(sys.executable, "benchmarks.ours")) as ours,
    ):
        contests = Contests(pathlib.Path(scratch), ours, peers, precision)
        for name, prepare in contests:
            if re.search(arguments.only, name):
                with contests.servers:
                    found = _measure(name, prepare(), arguments.rounds)
                _logger.info("\n".join(map(_line, found)))
                rows += found
    if arguments.json:
        print(json.dumps({"precision": precision, "rows": rows}))
        return
    print("| Work | Against | srn-tf | It | Ratio (range) | Target |\n|---|---|---|---|---|---|")
    print("\n".join(map(_line, rows)))


if __name__ == "__main__":
    main()
