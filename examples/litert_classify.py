"""Classifies photos with what `srn_tf.export --format=litert` wrote.

It needs only `pip install ai-edge-litert pillow numpy`.

python examples/litert_classify.py EXPORT_DIR PHOTO...
"""

import pathlib
import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

folder = pathlib.Path(sys.argv[1])
names = (folder / "labels.txt").read_text(encoding="utf-8").splitlines()
classify = Interpreter(str(folder / "model.tflite")).get_signature_runner()
size = int(classify.get_input_details()["pixels"]["shape"][1])

for path in sys.argv[2:]:
    image = Image.open(path)
    image.draft(None, (size, size))
    upright = ImageOps.exif_transpose(image).convert("RGB")
    answer = classify(
        pixels=np.asarray(upright.resize((size, size), Image.Resampling.BILINEAR))[None]
    )
    (probabilities,), (known,) = answer["probabilities"], answer["known"]
    print(
        path,
        names[probabilities.argmax()],
        f"{probabilities.max():.6f}",
        str(known).lower(),
        sep=",",
    )
