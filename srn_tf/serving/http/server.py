"""Listens, and runs the application under uvicorn."""

import ipaddress
import socket
from collections.abc import Sequence

import threadpoolctl
import uvicorn

from srn_tf.serving.http.app import make_app
from srn_tf.serving.http.guards import Guards
from srn_tf.serving.http.labelling import Labeller
from srn_tf.serving.http.service import Service
from tfrecords_tools.common.errors import UserError


def listen(host: str, port: int) -> socket.socket:
    """Takes the port at once, so that a busy one is refused before any photo is enrolled."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(
    listener: socket.socket, service: Service, labeller: Labeller | None, names: Sequence[str]
) -> None:
    """Serves until it is interrupted. `names` are those that `Host` may hold, besides addresses."""
    address, port = listener.getsockname()[:2]
    app = Guards(make_app(service, labeller), names, ipaddress.ip_address(address).is_loopback)
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_level="warning", proxy_headers=False
    )
    shown = f"[{address}]" if ":" in address else address
    print(
        f"Serving {len(service.classifier.classes)} classes at http://{shown}:{port}/", flush=True
    )
    with threadpoolctl.threadpool_limits(1, "blas"):  # Each core has a request of its own.
        uvicorn.Server(config).run([listener])
