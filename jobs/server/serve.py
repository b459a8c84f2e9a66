"""Runs the scoring service on a private Ray Serve."""

import contextlib
import io
import logging
import os
import socket
import time
from collections.abc import Callable, Iterator

from crossfield.jobs.ray.session import ray_session
from crossfield.pipeline.config.settings import RaySettings
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.layout import Export
from crossfield.pipeline.serving.scorer import Scorer

REQUESTS_IN_FLIGHT = 64  # in one replica
REQUESTS_WAITING = 1024  # beyond these, Serve answers 503


def serve(
    source: Run | Export,
    host: str,
    port: int,
    replicas: int,
    max_request_bytes: int,
    on_ready: Callable[[str], None],
) -> None:
    """Returns after Ctrl-C, or SIGTERM, which `ray_session` raises as SystemExit."""
    Scorer(source)  # a damaged model gives its own message here, not a failed deployment
    # On a busy machine, Serve's own 5 seconds would kill a proxy that is still importing.
    os.environ.setdefault("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "60")
    with (
        _reserved_port(host, port) as port,
        contextlib.suppress(KeyboardInterrupt, SystemExit),
        contextlib.ExitStack() as until_ray_ends,
        ray_session(RaySettings(address="local"), replicas),
    ):
        from ray import serve as ray_serve

        from crossfield.jobs.server.service import Service

        logging.getLogger("ray.serve").addFilter(lambda line: line.levelno >= logging.WARNING)
        quiet = {"log_level": "WARNING", "enable_access_log": False}
        deployment = ray_serve.deployment(
            Service,
            num_replicas=replicas,
            max_ongoing_requests=REQUESTS_IN_FLIGHT,
            max_queued_requests=REQUESTS_WAITING,
            graceful_shutdown_wait_loop_s=0.2,
            logging_config=quiet,
        )
        ray_serve.start(http_options={"host": host, "port": port}, logging_config=quiet)
        ray_serve.run(deployment.bind(source, max_request_bytes))
        try:
            on_ready(f"http://{f'[{host}]' if ':' in host else host}:{port}")
            while True:  # Polars' Ctrl-C handler would resume a wait on a lock
                time.sleep(1)
        finally:
            # Serve's controller ends by killing itself, which Ray prints as a failure.
            until_ray_ends.enter_context(contextlib.redirect_stdout(io.StringIO()))
            ray_serve.shutdown()


@contextlib.contextmanager
def _reserved_port(host: str, port: int) -> Iterator[int]:
    """Bound without listening: Serve can take it, but the kernel gives it to no other socket."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind((host, port))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
            raise UserError(
                f"Cannot listen on {host}:{port}: {cause}. See --host, --port."
            ) from error
        yield holder.getsockname()[1]
