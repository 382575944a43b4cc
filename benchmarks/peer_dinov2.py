"""DINOv2-small as others run it. With a photo as its argument, it is a script that classifies it.

It runs in the peers' environment, and imports each library only where that is used.
"""

import functools
import pathlib
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

NAME = "facebook/dinov2-small"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLASSES = np.random.default_rng(0).normal(size=(384, 5)).astype(np.float32)


def load(file: Any) -> np.ndarray:
    """[3, 224, 224], standardised."""
    image = Image.open(file)
    image.draft("RGB", (224, 224))
    pixels = np.asarray(image.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR))
    return np.asarray((pixels / 255 - MEAN) / DEVIATION, np.float32).transpose(2, 0, 1)


@functools.cache
def _model() -> Any:
    import transformers

    return transformers.AutoModel.from_pretrained(NAME).eval()


def _by_transformers(bfloat16: bool) -> Callable[[np.ndarray], np.ndarray]:
    import torch
    import transformers

    kind = torch.bfloat16 if bfloat16 else torch.float32
    model = transformers.AutoModel.from_pretrained(NAME).to(kind).eval()

    @torch.inference_mode()
    def embed(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(model(torch.from_numpy(pixels).to(kind)).pooler_output.float())

    return embed


def _by_onnx_runtime(int8: bool) -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime
    import torch
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        example = (torch.zeros(8, 3, 224, 224),)
        torch.onnx.export(_model(), example, path, input_names=["pixels"], dynamo=False)
        if int8:
            quantization.quantize_dynamic(path, path, op_types_to_quantize=["MatMul"])
        session = onnxruntime.InferenceSession(path)
    return lambda pixels: session.run(None, {"pixels": pixels})[1]


def classifier(engine: str) -> Callable[[np.ndarray], np.ndarray]:
    """Maps a batch of 8 to answers. `engine` is a library and a precision."""
    library, precision = engine.split()
    make = _by_transformers if library == "transformers" else _by_onnx_runtime
    embed = make(precision != "float32")
    return lambda pixels: (embed(pixels) @ _CLASSES).argmax(axis=1)


@functools.cache
def _processor() -> Any:
    import transformers

    return transformers.AutoImageProcessor.from_pretrained(NAME)


def as_documented(file: Any) -> int:
    """Classifies one photo as the model's card shows."""
    import torch

    with torch.no_grad():
        outputs = _model()(**_processor()(images=Image.open(file), return_tensors="pt"))
    return int((outputs.pooler_output.numpy() @ _CLASSES).argmax())


def fastapi_app() -> Any:
    """`as_documented` behind FastAPI, for `uvicorn --factory`."""
    import fastapi

    app = fastapi.FastAPI()
    _model(), _processor()

    @app.post("/predict")
    def predict(file: fastapi.UploadFile) -> dict[str, int]:
        return {"class": as_documented(file.file)}

    return app


if __name__ == "__main__":
    print(as_documented(pathlib.Path(sys.argv[1])))
