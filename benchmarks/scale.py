"""Builds and reads records at tieredImageNet's size, at a tenth of it, and with 20,000 classes.

It needs about 40 GB of disk. Memory is the largest private set of any one process.

Example:
  python -m benchmarks.scale --work_dir=scratch
"""

import pathlib
import shutil
import time

from benchmarks import generated, workers
from tfrecords_tools.common import cli
from tfrecords_tools.common.options import Flag
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec
from tfrecords_tools.records import Records

_SHAPES = ((608, 128), (608, 1283), (20_000, 20))


def _read(output: pathlib.Path) -> tuple[float, float]:
    """Returns (seconds from opening to the first episode, images a second after it)."""
    started = time.perf_counter()
    split = Records(output)["train"]
    sampler = EpisodeSampler(split, EpisodeSpec(5, 5, 15), seed=0)
    split.read(sampler.sample(0).images)
    opened = time.perf_counter()
    count = sum(len(split.read(sampler.sample(n).images.ravel())) for n in range(1, 301))
    return opened - started, count / (time.perf_counter() - opened)


@cli.command(__doc__, Flag("work_dir", "", "A new folder for scratch files.", required=True))
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    print("| Classes | Images | Build | Images/s | Memory | First episode | Sampler, images/s |")
    print("|---" * 7 + "|")
    for classes, images in _SHAPES:
        folder, count = pathlib.Path(arguments.work_dir, f"{classes}x{images}"), classes * images
        folder.mkdir(parents=True)
        source = generated.class_folders(folder / "images", classes, images, 84, 84)
        flags = (f"--source={source}", f"--output_dir={folder / 'records'}", "--image_size=84")
        seconds, peak = workers.watched("pipeline.build_records", *flags)
        first, rate = _read(folder / "records")
        shutil.rmtree(folder)
        print(
            f"| {classes:,} | {count:,} | {seconds:.0f} s | {count / seconds:,.0f} "
            f"| {peak / 2**20:.0f} MB | {first:.2f} s | {rate:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
