"""Times each command that users call, on small and large inputs, with its peak memory.

Times include start-up. Memory is the largest private set of any one process.

Example:
  python -m benchmarks.interfaces
"""

import pathlib
import tempfile
from collections.abc import Iterator

from benchmarks import generated, workers
from tfrecords_tools.common import cli

_QUICK = (
    "--recipe=cifar_fs_conv4",
    "--pretrain_steps=0",
    "--meta_steps=0",
    "--validations=1",
    "--ragged",
)


def _jobs(scratch: pathlib.Path) -> Iterator[tuple[str, ...]]:
    """Yields (label, command, *flags). A job may use what earlier ones made."""

    def photos(name: str, classes: int, each: int, width: int, height: int) -> pathlib.Path:
        return generated.class_folders(scratch / name, classes, each, width, height)

    few, many = photos("few", 5, 5, 640, 480), photos("many", 25, 16, 260, 200)
    large, crowd = photos("large", 4, 5, 4000, 3000), photos("crowd", 2000, 5, 40, 40)
    one, records, model = str(min(few.rglob("*.jpg"))), scratch / "records", scratch / "model"
    build, predict = "pipeline.build_records", "srn_tf.predict"
    small = (f"--records_dir={records}", f"--model_dir={model}")

    yield "25 photos", build, f"--source={few}", f"--output_dir={scratch / 'tiny'}"
    yield "400 photos", build, f"--source={many}", f"--output_dir={records}", "--image_size=32"
    workers.command("srn_tf.train", *small, *_QUICK)
    yield "Conv-4, 80 photos", "srn_tf.report", *small, f"--output={scratch / 'report.html'}"
    for name, flags in (("DINOv2", ()), ("Conv-4", small[1:])):
        bank, export = f"{scratch / name}.npz", f"--export_dir={scratch / name}"
        enrol = (f"--support_dir={few}", f"--save_bank={bank}")
        workers.command(predict, *flags, *enrol)  # The first use converts the network.
        yield f"{name}, enrol 25 photos", predict, *flags, *enrol
        enrolled = (*flags, f"--bank={bank}")
        yield f"{name}, one photo", predict, *enrolled, one
        yield f"{name}, 400 photos", predict, *enrolled, str(many)
        yield f"{name}, 20 12-megapixel photos", predict, *enrolled, str(large)
        pool = f"--unlabelled_dir={many}"
        if flags:
            yield f"{name}, 400 unlabelled photos", "srn_tf.review", *enrolled, pool
            yield f"{name}, a holdout of 400", "srn_tf.evaluate", *enrolled, f"--holdout_dir={many}"
        yield f"{name}, 5 classes", "srn_tf.export", *enrolled, export
        yield f"{name}, LiteRT", "srn_tf.export", *enrolled, f"{export}-litert", "--format=litert"
        for label, source in (("25", few), ("400", many)):
            files = (f"--source={source}", f"--output={scratch / 'labels.csv'}")
            yield f"{name}, {label} photos", "pipeline.bulk_infer", export, *files
    enrol = (f"--support_dir={crowd}", f"--save_bank={bank}")
    yield "Conv-4, enrol 10,000 photos of 2,000 classes", predict, *flags, *enrol
    yield "Conv-4, 2,000 classes", "srn_tf.export", *enrolled, export, "--confirm_class_changes"


@cli.command(__doc__)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    print("| Command | Input | Time | Memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for label, module, *flags in _jobs(pathlib.Path(scratch)):
            seconds, peak = workers.watched(module, *flags)
            name = module.partition(".")[2]
            print(f"| `{name}` | {label} | {seconds:.1f} s | {peak / 2**20:,.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
