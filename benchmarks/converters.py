"""Two other ways to turn a folder of photos into training data, to time `build_records` against.

Arguments: `pillow` or `tfds`, a folder that holds `train/<class>/`, the output folder, the size.
"""

import pathlib
import sys


def pillow_loop(source: pathlib.Path, output: pathlib.Path, size: int) -> None:
    """Opens, resizes and writes each photo."""
    from PIL import Image

    output.mkdir()
    with (output / "pixels").open("wb") as file:
        for path in sorted(source.rglob("*.jpg")):
            image = Image.open(path).convert("RGB")
            file.write(image.resize((size, size), Image.Resampling.BILINEAR).tobytes())


def tfds_path(source: pathlib.Path, output: pathlib.Path, size: int) -> None:
    """TFDS's `ImageFolder`, resized in parallel and stored as a TFDS data set."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    def resize(image: tf.Tensor, label: tf.Tensor) -> dict[str, tf.Tensor]:
        small = tf.image.resize(image, (size, size), antialias=True)
        return {"image": tf.cast(small, tf.uint8), "label": label}

    folder = tfds.ImageFolder(str(source))
    examples = folder.as_dataset("train", as_supervised=True).map(resize, tf.data.AUTOTUNE)
    features = {"image": tfds.features.Image(), "label": folder.info.features["label"]}
    tfds.dataset_builders.store_as_tfds_dataset(
        "photos",
        "1.0.0",
        tfds.features.FeaturesDict(features),
        {"train": examples},
        data_dir=output,
    )


if __name__ == "__main__":
    convert = {"pillow": pillow_loop, "tfds": tfds_path}[sys.argv[1]]
    convert(pathlib.Path(sys.argv[2]), pathlib.Path(sys.argv[3]), int(sys.argv[4]))
