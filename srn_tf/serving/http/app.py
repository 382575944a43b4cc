"""The routes. docs/serving.md describes them for clients."""

import asyncio
import base64
import importlib.resources
import io
import json
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from srn_tf.serving.http.guards import error_response
from srn_tf.serving.http.labelling import Labeller
from srn_tf.serving.http.service import Service
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images import decoding

MAX_IMAGES = 256
_PHOTO_SIDE = 320
_PAGE_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}


class _AsciiJSONResponse(JSONResponse):
    """A file's name may not be valid Unicode."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def _page_route(path: str, name: str, media_type: str) -> Route:
    content = importlib.resources.files(__package__).joinpath(name).read_bytes()
    return Route(path, lambda _: Response(content, media_type=media_type))


async def _json_object(request: Request) -> dict[str, Any]:
    try:
        body = json.loads(await request.body())
    except (ValueError, RecursionError) as error:
        raise UserError(f"the body is not JSON: {error}") from error
    if not isinstance(body, dict):
        raise UserError("the body must be a JSON object")
    return body


def _instance_bytes(instance: Any) -> bytes | str:
    """The image of a TF Serving instance, or the reason why it has none."""
    try:
        return base64.b64decode(instance.get("image_bytes", instance)["b64"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return 'an instance must be {"image_bytes": {"b64": "..."}}'


class _Routes:
    def __init__(self, service: Service, labeller: Labeller | None) -> None:
        self._service = service
        self._labeller = labeller

    async def _answers(self, images: Sequence[bytes | str], explain: bool = False) -> Response:
        service = self._service
        classifier = service.classifier
        if len(images) > MAX_IMAGES:
            raise HTTPException(413, f"a request may hold at most {MAX_IMAGES} images")
        if len(classifier.bank.classes) < 2:
            raise HTTPException(409, "label photos of at least two classes first")
        start = asyncio.get_running_loop().run_in_executor
        rows = [start(service.workers, service.answer, classifier, i, explain) for i in images]
        return _AsciiJSONResponse({"predictions": await asyncio.gather(*rows)})

    async def predict(self, request: Request) -> Response:
        explain = "explain" in request.query_params
        if not request.headers.get("content-type", "").lower().startswith("multipart/"):
            return await self._answers([await request.body()], explain)
        async with request.form(max_files=MAX_IMAGES) as form:
            files = [value for _, value in form.multi_items() if not isinstance(value, str)]
            images = [await file.read() for file in files]
        if not images:
            raise UserError("the form holds no file")
        return await self._answers(images, explain)

    async def predict_as_tf_serving(self, request: Request) -> Response:
        body = await _json_object(request)
        if body.get("signature_name", "serving_default") not in ("", "serving_default"):
            raise UserError("this server has only serving_default; TF Serving has the others")
        if not isinstance(body.get("instances"), list):
            raise UserError('the body must hold a list of "instances"')
        return await self._answers(list(map(_instance_bytes, body["instances"][: MAX_IMAGES + 1])))

    async def health(self, _request: Request) -> Response:
        return JSONResponse({"status": "ok", "classes": len(self._service.classifier.bank.classes)})

    def photo(self, request: Request) -> Response:
        path = self._service.paths.get(request.path_params["photo"])
        pixels = decoding.try_load(path, _PHOTO_SIDE) if path else ""
        if isinstance(pixels, str):
            raise HTTPException(404, "there is no such photo")
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=85)
        return Response(file.getvalue(), media_type="image/jpeg")

    def state(self, _request: Request) -> Response:
        classes = list(self._service.classifier.classes.items())
        progress = self._labeller.progress() if self._labeller else {}
        return _AsciiJSONResponse(
            {"classes": classes, "labelling": bool(self._labeller)} | progress
        )

    def _require_labeller(self) -> Labeller:
        if self._labeller is None:
            raise HTTPException(404, "labelling needs --support_dir and --unlabelled_dir")
        return self._labeller

    def queue(self, _request: Request) -> Response:
        return _AsciiJSONResponse({"queue": self._require_labeller().queue()})

    async def label(self, request: Request) -> Response:
        labeller = self._require_labeller()
        body = await _json_object(request)
        photo, name = body.get("photo"), body.get("class")
        if not (isinstance(photo, str) and isinstance(name, str)):
            raise UserError('the body must hold "photo" and "class"')
        await run_in_threadpool(labeller.label, photo, name)
        return JSONResponse({})

    def undo(self, _request: Request) -> Response:
        self._require_labeller().undo()
        return JSONResponse({})


def make_app(service: Service, labeller: Labeller | None) -> Starlette:
    """The application, without its `Guards`."""
    routes = _Routes(service, labeller)
    handlers: dict[Any, Callable[..., Response]] = {
        HTTPException: lambda _, error: error_response(error.status_code, error.detail),
        UserError: lambda _, error: error_response(400, ascii(str(error))[1:-1]),
        OSError: lambda _, error: error_response(500, error.strerror or "cannot use a file"),
        ClientDisconnect: lambda _, error: error_response(400, "the body ended early"),
    }
    return Starlette(
        routes=[
            Route("/predict", routes.predict, methods=["POST"]),
            Route("/v1/models/srn:predict", routes.predict_as_tf_serving, methods=["POST"]),
            Route("/healthz", routes.health),
            Route("/photos/{photo}", routes.photo),
            Route("/api/state", routes.state),
            Route("/api/queue", routes.queue),
            Route("/api/label", routes.label, methods=["POST"]),
            Route("/api/undo", routes.undo, methods=["POST"]),
            *(_page_route(path, *file) for path, file in _PAGE_FILES.items()),
        ],
        exception_handlers=handlers,
    )
