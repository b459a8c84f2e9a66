"""`crossfield plan`."""

from typing import Annotated, Any

import typer

from crossfield.jobs.commands.common import AsJson, Config, Overrides, report


def command(
    config: Config,
    overrides: Overrides = None,
    gpus: Annotated[int | None, typer.Option(min=1, help="Plan for this many GPUs.")] = None,
    gpu_memory: Annotated[float, typer.Option(min=0.01, help="GB in each GPU.")] = 80,
    gpus_per_node: Annotated[int, typer.Option(min=1, help="GPUs in each machine.")] = 8,
    host_memory: Annotated[
        float | None, typer.Option(min=0.01, help="GB in each machine. [default: this one's]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show where each table would be placed, and the memory it needs. No GPU is needed."""
    from crossfield.pipeline.config.load import load_settings

    settings = load_settings(config, overrides or [])

    from crossfield.pipeline.embedding.installation import load_kernels

    load_kernels(cuda=False)

    from crossfield.jobs.training.launcher import local_resources
    from crossfield.jobs.training.plan import plan
    from crossfield.pipeline.embedding.planning import GB, Cluster
    from crossfield.pipeline.machine import usable_memory
    from crossfield.pipeline.tracking.progress import progress_display

    train = settings.train
    if gpus or train.device == "cuda":
        device, workers = "cuda", gpus or train.workers or gpus_per_node
    else:
        local = local_resources(
            settings.model_copy(update={"train": train.model_copy(update={"workers": None})})
        )
        device, workers = local.device, train.workers or local.workers
    most = gpus_per_node if device == "cuda" else workers
    per_node = max(count for count in range(1, most + 1) if workers % count == 0)
    host = host_memory * GB if host_memory else usable_memory()
    cluster = Cluster(workers, device, per_node, int(gpu_memory * GB), int(host / per_node))
    with progress_display() as listener:
        result = plan(settings, cluster, listener)
    report(result, _describe(result), as_json)


def _describe(result: dict[str, Any]) -> str:
    from crossfield.pipeline.text_table import aligned

    tables = [["table", "rows", "dim", "sharding", "kernel", "workers"]]
    for table in result["tables"]:
        everywhere = len(table["ranks"]) == len(result["memory"]) > 1
        ranks = "all" if everywhere else ",".join(map(str, table["ranks"]))
        sizes = f"{table['rows']:,}", str(table["dim"])
        tables.append([table["name"], *sizes, table["sharding"], table["kernel"], ranks])
    memory = [["worker", "GPU GB", "host GB"]]
    for rank, used in enumerate(result["memory"]):
        memory.append([str(rank), f"{used['device_gb']:.2f}", f"{used['host_gb']:.2f}"])
    return f"{aligned(tables, right=(1, 2))}\n\n{aligned(memory, right=range(3))}"
