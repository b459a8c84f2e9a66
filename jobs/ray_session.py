"""A connection to Ray: the user's cluster, or a private instance on loopback."""

import contextlib
import logging
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from jobs.environment import prepare_environment
from pipeline.config.settings import RaySettings
from pipeline.errors import UserError

OBJECT_STORE_BYTES = 256 << 20  # rows travel as files, so the store holds only small results


def cluster_address(settings: RaySettings) -> str | None:
    """The cluster that the settings or a Ray job's environment name."""
    address = settings.address or os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


@contextlib.contextmanager
def ray_session(settings: RaySettings, cpus: int | None = None) -> Iterator[None]:
    """Ray is usable inside this block. A connection that is already open is left as it is."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    prepare_environment()
    address = cluster_address(settings)
    scratch = Path(tempfile.mkdtemp(prefix="cf-"))
    try:
        # Ray puts the working folder first on its workers' path, where a models.py would hide ours.
        with contextlib.chdir(scratch):
            if address:
                _join(address)
            else:
                _start_private(scratch, cpus)
        yield
    finally:
        if "ray" in sys.modules:
            sys.modules["ray"].shutdown(wait_for_processes=True)
        shutil.rmtree(scratch, ignore_errors=True)


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"Cannot join the Ray cluster at {address}: {error}") from error


def _start_private(scratch: Path, cpus: int | None) -> None:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this selects loopback
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    # Ray asks cloud metadata addresses where it runs, unless it finds this file in HOME.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    worker_environment = {"HOME": str(Path.home()), "GLOO_SOCKET_IFNAME": "lo"}
    with patch.dict(os.environ, HOME=str(scratch)):
        ray.init(
            "local",
            num_cpus=cpus,
            resources={"TPU": 0},  # finding TPUs asks a metadata address too
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env={"env_vars": worker_environment},
            _temp_dir=str(scratch),
        )
