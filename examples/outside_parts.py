"""A backbone and a method of your own: trained, evaluated, enrolled and exported.

python examples/outside_parts.py WORK_DIR

An installed package can name the two classes as entry points instead, and then needs no script:

[project.entry-points."srn_tf.register_backbone"]
two_convolutions = "outside_parts:TwoConvolutions"
[project.entry-points."srn_tf.register_method"]
scaled_prototypes = "outside_parts:ScaledPrototypes"
"""

import dataclasses
import pathlib
import subprocess
import sys
from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image

import srn_tf
from srn_tf import evaluate, export, predict, train


class TwoConvolutions(srn_tf.Backbone):
    """Its weights exist once it is constructed."""

    def __init__(self, image_size: int, **kwargs: Any) -> None:
        super().__init__(image_size, **kwargs)
        self.kernels = [self.add_weight(shape=(3, 3, inputs, 32)) for inputs in (3, 32)]
        self.map_shape = (1, 1, 32)

    def features(self, images: Any, training: bool, seed: Any) -> Any:
        """Maps standardised images to [batch, 32]."""
        for kernel in self.kernels:
            images = ops.relu(ops.conv(images, kernel, strides=2))
        return ops.mean(images, axis=(1, 2))


class ScaledPrototypes(srn_tf.Head):
    """Distances to class means, with a learned scale for each feature."""

    @dataclasses.dataclass(frozen=True)
    class Settings(srn_tf.Config):
        """Each becomes a flag of `srn_tf.train`."""

        starting_scale: float = srn_tf.option(1.0, "The scale of every feature at the start.")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        start = keras.initializers.Constant(self.settings.starting_scale)
        self.scales = self.add_weight(shape=(self.width,), initializer=start)

    def fit(self, support: srn_tf.Support, unlabelled: Any = None) -> Any:
        """The state is the class means, [episodes, ways, width]."""
        return support.means()

    def score(self, state: Any, queries: Any) -> Any:
        """Maps queries [episodes, n, width] to logits [episodes, n, ways]."""
        differences = ops.subtract(queries[:, :, None], state[:, None])
        return -ops.sum(ops.square(differences * self.scales), axis=-1)


def _draw_photos(folder: pathlib.Path) -> None:
    """Each of 25 classes is a colour, under a pattern of its own for each photo."""
    random = np.random.default_rng(0)
    for name, colour in enumerate(random.uniform(50, 200, (25, 3))):
        (folder / str(name)).mkdir(parents=True, exist_ok=True)
        for number in range(20):
            pixels = colour + random.uniform(-50, 50, (16, 16, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{name}/{number}.png")


def main(work: pathlib.Path) -> None:
    """Registers both parts, then calls the commands."""
    srn_tf.register_backbone("two_convolutions", TwoConvolutions)
    srn_tf.register_method("scaled_prototypes", ScaledPrototypes)
    _draw_photos(work / "photos")
    source = [f"--source={work}/photos", f"--output_dir={work}/records", "--image_size=16"]
    subprocess.run([sys.executable, "-m", "pipeline.build_records", *source], check=True)
    model = f"--model_dir={work}/model"
    records = f"--records_dir={work}/records"
    classes = f"--support_dir={work}/photos"
    parts = ["--backbone=two_convolutions", "--head=scaled_prototypes", "--starting_scale=3"]
    train.main([model, records, *parts, "--pretrain_steps=0", "--meta_steps=50", "--validations=1"])
    evaluate.main([model, records, "--episodes=100", "--json"])
    predict.main([model, classes, f"{work}/photos/0/0.png"])
    export.main([model, classes, f"--export_dir={work}/serving"])


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
