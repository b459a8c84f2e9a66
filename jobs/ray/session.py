"""A connection to Ray: the user's cluster, or a private instance on loopback."""

import contextlib
import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator

import psutil

from crossfield.jobs.environment import prepare_environment, variables_set
from crossfield.jobs.ray import internals
from crossfield.pipeline.config.settings import RaySettings
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.machine import usable_cpus

OBJECT_STORE_BYTES = 256 << 20  # rows travel as files, so the store holds only small results
TERMINATED = 128 + signal.SIGTERM


def cluster_address(settings: RaySettings) -> str | None:
    """The cluster that the settings or a Ray job's environment name."""
    address = settings.address or os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def in_actor() -> bool:
    return is_connected() and bool(sys.modules["ray"].get_runtime_context().get_actor_id())


@contextlib.contextmanager
def ray_session(settings: RaySettings, cpus: int | None = None) -> Iterator[None]:
    """Ray is usable inside this block. A connection that is already open is left as it is."""
    if is_connected():
        yield
        return
    prepare_environment()
    address = cluster_address(settings)
    with (
        on_sigterm(_exit),
        _joined(address) if address else _private(cpus),
        on_sigterm(_exit),  # Ray has set a handler of its own by now
    ):
        yield


@contextlib.contextmanager
def on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


def _exit() -> None:
    raise SystemExit(TERMINATED)


def _init(address: str, **options: object) -> None:
    import ray

    ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)


@contextlib.contextmanager
def _joined(address: str) -> Iterator[None]:
    if "://" in address:
        raise UserError(
            "ray.address takes a head's host:port, or auto, on one of the cluster's nodes. "
            f"From elsewhere, use: crossfield submit ... --address {address}"
        )
    import ray

    try:
        try:
            _init(address)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"Cannot join the Ray cluster at {address}: {cause}") from error
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _private(cpus: int | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="cf-", ignore_cleanup_errors=True)
        folder = stack.enter_context(scratch)
        stack.enter_context(internals.on_loopback_with(token=secrets.token_hex(32)))
        # At Ray's 15, any other busy process starves the workers.
        stack.enter_context(variables_set(RAY_worker_niceness="0"))
        stack.callback(_shut_down, folder)
        with internals.lean_start(folder) as options:
            _init(
                "local",
                num_cpus=cpus or usable_cpus(),
                resources={"TPU": 0},  # finding TPUs asks a metadata address too
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                **options,
            )
        yield


def _shut_down(folder: str) -> None:
    """Ray leaves its workers to notice the end by themselves, and misses a start cut short."""
    started: list[psutil.Process] = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if any(folder in argument for argument in child.cmdline()):
                started += [child, *child.children(recursive=True)]
    try:
        sys.modules["ray"].shutdown()
    finally:
        for process in started:
            with contextlib.suppress(psutil.Error):
                process.kill()
