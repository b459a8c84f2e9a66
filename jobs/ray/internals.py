"""Every use of what Ray does not promise to keep. Check this file when Ray's release changes."""

import contextlib
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from crossfield.jobs.environment import variables_set

HEAD_RESOURCE = "node:__internal_head__"
JOB_FOLDERS = "/runtime_resources/"  # in the path of each job's copy of its working folder


@contextlib.contextmanager
def on_loopback_with(token: str) -> Iterator[None]:
    """For a private Ray. Ray reads both settings once, and may have been imported already."""
    from ray._private import ray_constants
    from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader

    tokens = AuthenticationTokenLoader.instance()
    with (
        # On Linux too, the first selects loopback.
        variables_set(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_TOKEN=token),
        _replaced(ray_constants, ENABLE_RAY_CLUSTER=False),
    ):
        tokens.reset_cache()
        try:
            yield
        finally:
            tokens.reset_cache()


@contextlib.contextmanager
def lean_start(folder: str) -> Iterator[dict[str, Any]]:
    """Call `ray.init` in this block, with the options that it gives."""
    from ray._private import node, services, utils

    # Ray has no switch for these three. The first asks cloud metadata addresses where it runs,
    # even with the dashboard off, and each of them takes a second of CPU to start.
    unneeded = ("start_api_server", "start_monitor", "start_log_monitor")
    with (
        _replaced(node.Node, **dict.fromkeys(unneeded, lambda *_, **__: None)),
        _replaced(utils, get_dashboard_dependency_error=ImportError),  # a lean agent
        # A SIGTERM to the whole job must leave Ray up while the workers save.
        _replaced(services, ConsolePopen=partial(services.ConsolePopen, process_group=0)),
    ):
        yield {"_temp_dir": folder, "_system_config": {"enable_metrics_collection": False}}


def run_head(options: list[str]) -> None:
    """`ray start --head --block`, with a temporary folder of its own."""
    from ray._private.node import Node
    from ray.scripts.scripts import start

    with tempfile.TemporaryDirectory(prefix="cf-") as scratch:
        # The dashboard asks cloud metadata addresses where it runs, unless this file is in HOME.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        with _replaced(Node, start_api_server=variables_set(HOME=scratch)(Node.start_api_server)):
            start.main(["--head", "--block", f"--temp-dir={scratch}", *options])


def lean_trainer(*arguments: Any, **options: Any) -> Any:
    """Ray Train's trainer without two processes: for Ray Data, and for what the driver does."""
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    unused = ("DatasetsCallback", "PlacementGroupCleanerCallback")

    class Trainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            callbacks = super()._create_default_callbacks()
            return [callback for callback in callbacks if type(callback).__name__ not in unused]

    return Trainer(*arguments, **options)


def withdraw_request(trainer: Any) -> None:
    """Or Ray would hold nodes for this run, and keep them from elastic ones, for minutes."""
    from ray.train.v2._internal.execution.scaling_policy import autoscaling_coordinator_client

    client = autoscaling_coordinator_client.TrainAutoscalingCoordinatorClient
    client(f"train-{trainer.train_run_context.run_id}").cancel_resource_request()


def lost_ranks(errors: dict[int, Exception]) -> list[int]:
    """The workers that died, as opposed to raising."""
    from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

    return [rank for rank, e in errors.items() if isinstance(e, WorkerHealthCheckFailedError)]


@contextlib.contextmanager
def _replaced(owner: object, **attributes: object) -> Iterator[None]:
    """Fails on a name that Ray no longer has."""
    with contextlib.ExitStack() as stack:
        for name, value in attributes.items():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
