"""What a Ray cluster offers, and whether all of its nodes can reach a job's storage."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from crossfield.jobs.ray.internals import HEAD_RESOURCE, JOB_FOLDERS
from crossfield.jobs.ray.session import cluster_address, ray_session
from crossfield.jobs.training.resources import Node, Resources, choose_resources
from crossfield.pipeline.config.base import Section
from crossfield.pipeline.config.settings import RaySettings, Settings
from crossfield.pipeline.embedding.installation import check_gpus
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

NODE_GROUPS = "CROSSFIELD_NODE_GROUPS"
SHARED_STORAGE = "a bucket, as in s3://BUCKET/FOLDER, or a folder that every node mounts"


class _NodeGroup(Section):
    most: int
    cpus: int
    gpus: int = 0


@contextlib.contextmanager
def cluster_session(settings: Settings) -> Iterator[None]:
    """Joins the cluster, if one is named, and refuses a job whose results it would scatter."""
    if not cluster_address(settings.ray):
        yield
        return
    with ray_session(settings.ray):
        if max(len(_nodes_up()), len(_nodes_at_most())) > 1:
            require_shared_tracking(settings)
        check_storage(settings)
        yield


def cluster_resources(settings: Settings) -> Resources:
    return choose_resources(settings.train, _nodes_up(), "the cluster", _nodes_at_most())


def cpus_for_chores() -> tuple[int, int]:
    """The CPUs that are up, and the most that can be had without adding a node with GPUs."""
    up = _nodes_up()
    grown = [node for node in _nodes_at_most() if not node.gpus] + [n for n in up if n.gpus]
    now = sum(node.cpus for node in up)
    return now, max(now, sum(node.cpus for node in grown))


def require_shared_tracking(settings: Settings) -> None:
    if not settings.tracking.is_shared:
        raise UserError(
            "This job has several nodes, and would be tracked in a SQLite file on one of them. "
            "Set tracking.uri to an MLflow server, or tracking.enabled=false."
        )


def in_job_folder(path: str) -> bool:
    """Whether it lies in a Ray job's own folder, which Ray deletes."""
    return JOB_FOLDERS in path


def unshared_workdir(workdir: str, nodes: str) -> UserError:
    return UserError(f"{nodes} cannot see the workdir {workdir}. Set workdir to {SHARED_STORAGE}.")


@contextlib.contextmanager
def marker_in(workdir: str) -> Iterator[Location]:
    """A new file. Whoever sees it shares this workdir, and has not just a folder of its name."""
    marker = Location.of(workdir) / f".shared-{uuid.uuid4().hex}"
    marker.write_bytes(b"")
    try:
        yield marker
    finally:
        marker.delete()


def check_storage(settings: Settings, inputs: Sequence[Location] = ()) -> None:
    """Needs a Ray session if a cluster is named, and does nothing otherwise."""
    if not cluster_address(settings.ray):
        return
    workdir = Location.of(settings.workdir)
    if in_job_folder(workdir.uri):
        raise UserError(
            "workdir is inside the Ray job's own folder, which Ray deletes. "
            f"Set it to {SHARED_STORAGE}."
        )
    if len(_nodes_at_most()) > len(_nodes_up()) == 1 and _on_system_disk(workdir):
        raise unshared_workdir(settings.workdir, "The nodes that the cluster will add")
    if len(_nodes_up()) > 1:
        with marker_in(settings.workdir) as marker:
            if blind := _blind_node([marker]):
                raise unshared_workdir(settings.workdir, f"Node {blind[0]}")
    require_visible(inputs, settings.ray)


def require_visible(files: Sequence[Location], settings: RaySettings = RaySettings()) -> None:
    if files and cluster_address(settings) and (blind := _blind_node(files)):
        raise UserError(
            f"Node {blind[0]} cannot see {blind[1]}. Put it in {SHARED_STORAGE}, "
            "and give every node the credentials."
        )


def check_cluster_gpus() -> None:
    """Of the nodes that are up. Those that an autoscaler adds are checked by their workers."""
    if found := _first_finding("GPU", _gpu_fault):
        raise UserError(f"Node {found[0]}: {found[1]}")


def _blind_node(files: Sequence[Location]) -> tuple[str, Location] | None:
    """The first node that runs chores and cannot see a file, with that file."""
    return _first_finding("CPU", partial(_first_unseen, files))


def _first_finding[Finding](
    resource: str, look: Callable[[], Finding | None]
) -> tuple[str, Finding] | None:
    """Looks on every node that has the resource, and gives the address too."""
    import ray

    remote = ray.remote(num_cpus=0)(lambda: look())
    asked = [
        (node, remote.options(label_selector={"ray.io/node-id": node["NodeID"]}).remote())
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get(resource)
    ]
    for node, answer in asked:
        with contextlib.suppress(ray.exceptions.GetTimeoutError):  # it has gone meanwhile
            if finding := ray.get(answer, timeout=120):
                return node["NodeManagerAddress"], finding
    return None


def _gpu_fault() -> UserError | None:
    try:
        check_gpus()
    except UserError as error:
        return error
    return None


def _first_unseen(files: Sequence[Location]) -> Location | None:
    for file in files:
        with contextlib.suppress(OSError, UserError):
            if file.exists():
                continue
        return file
    return None


def _on_system_disk(folder: Location) -> bool:
    if not folder.is_local:
        return False
    nearest = next(path for path in Path(folder.uri, "x").parents if path.exists())
    return nearest.stat().st_dev == Path("/").stat().st_dev


def _nodes_up(head_only: bool = False) -> list[Node]:
    import ray

    return [
        Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))
        for resources in (node["Resources"] for node in ray.nodes() if node["Alive"])
        if not head_only or HEAD_RESOURCE in resources
    ]


def _nodes_at_most() -> list[Node]:
    """An autoscaling cluster at full size. Ray does not tell its jobs, so the head states it."""
    try:
        groups = TypeAdapter(list[_NodeGroup]).validate_json(os.environ.get(NODE_GROUPS, "[]"))
    except ValidationError as error:
        raise UserError(
            f'{NODE_GROUPS} must be JSON, as in [{{"most": 2, "cpus": 32, "gpus": 4}}].'
        ) from error
    workers = [Node(group.cpus, group.gpus) for group in groups for _ in range(group.most)]
    return workers and _nodes_up(head_only=True) + workers
