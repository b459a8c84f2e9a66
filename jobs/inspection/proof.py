"""Proves training on the devices at hand: each way to train must agree with one CPU worker."""

import contextlib
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from crossfield.jobs.prepare import prepare
from crossfield.jobs.ray.cluster import cluster_resources, cluster_session
from crossfield.jobs.ray.session import cluster_address
from crossfield.jobs.training.job import resume
from crossfield.jobs.training.launcher import launcher, local_resources
from crossfield.jobs.training.opening import create
from crossfield.jobs.training.worker import Job, Result
from crossfield.pipeline.config.load import load_settings, parse_overrides
from crossfield.pipeline.data.synth import write_criteo
from crossfield.pipeline.events import ignore
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location

ROWS, HALF_THE_STEPS = 40_960, 16
SMALL = (
    "model={name: deepfm, dim: 16, hidden: [32]}", "train.epochs=1", "train.batch_size=1024",
    "train.precision=fp32", "train.compile=false", "tracking.enabled=false",
    "train.tables.embedding={lr: 0.02, l2_sum: 10}", "train.max_restarts=0",
)  # fmt: skip
ONE_CPU = ("train.workers=1", "train.device=cpu")
ADAGRAD = "train.tables.embedding.name=adagrad"
EXACT, ROUNDED = 2e-4, 3e-3  # differences in log loss; not learning at all would make 0.05


class Way(NamedTuple):
    overrides: tuple[str, ...]
    tolerance: float = EXACT


ON_ANY_DEVICE = {
    "sharding table_wise": Way(("train.sharding=table_wise",)),
    "sharding row_wise": Way(("train.sharding=row_wise",)),
    "sharding column_wise": Way(("train.sharding=column_wise", ADAGRAD)),
    "sharding data_parallel": Way(("train.sharding=data_parallel",)),
    "precision fp32": Way(()),
    "precision bf16": Way(("train.precision=auto",), ROUNDED),
}
ON_GPUS = {
    "precision fp16 tables": Way(("train.cuda.fp16_tables=true",), ROUNDED),
    "precision bf16 exchange": Way(("train.cuda.all_to_all=bf16",), ROUNDED),
    "kernel host cache": Way(
        ("train.cuda={host_cache: 0.5, cache_all: true}", "train.sharding=table_wise"), ROUNDED
    ),
}


def prove(overrides: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    """Each check's `name`, whether it is `ok`, and its `detail`. All rows are synthetic."""
    with _scratch(overrides) as folder:
        write_criteo(folder / "rows.tsv", ROWS)
        given = [*SMALL, *overrides, f"workdir={folder}", f"data.path={folder}/rows.tsv"]
        settings = load_settings("criteo", given)
        with cluster_session(settings):
            most = (cluster_resources if cluster_address(settings.ray) else local_resources)(
                settings
            )
            on_gpus = most.device == "cuda"
            workers = settings.train.workers or (
                most.workers if on_gpus else min(2, most.cpus_per_worker)
            )
            dataset, tried = prepare(settings).dataset, f"train.workers={workers}"

            def job(*own: str) -> Job:
                chosen, run = (
                    load_settings("criteo", [*given, *own]),
                    Run(folder / uuid.uuid4().hex),
                )
                create(run, chosen, dataset)
                return Job(chosen, dataset, run, test=True)

            plain, adagrad = _together([job(*ONE_CPU), job(*ONE_CPU, ADAGRAD)])
            ways = ON_ANY_DEVICE | (ON_GPUS if on_gpus else {})
            recipes = [(tried, *way.overrides) for way in ways.values()]
            recipes.append((tried, f"train.max_steps={HALF_THE_STEPS}"))
            results: list[Result | Exception]
            try:
                results = [*_together(jobs := [job(*recipe) for recipe in recipes])]
            except Exception:  # to learn which of them fail
                results = [*map(_alone, jobs := [job(*recipe) for recipe in recipes])]
            for (name, way), found in zip(ways.items(), results, strict=False):
                if (
                    name != "precision bf16"
                    or isinstance(found, Exception)
                    or found["precision"] == "bf16"
                ):
                    yield _check(
                        name, found, adagrad if ADAGRAD in way.overrides else plain, way.tolerance
                    )
            other = ("train.workers=1",) if workers > 1 else ONE_CPU
            try:
                resumed: Result | Exception = resume(jobs[-1].run, ["train.max_steps=null", *other])
                assert isinstance(resumed, dict) and resumed["resumed_from_step"] == HALF_THE_STEPS
            except Exception as error:
                resumed = error
            yield _check(f"resume from {workers} workers", resumed, plain, EXACT)


@contextlib.contextmanager
def _scratch(overrides: Sequence[str]) -> Iterator[Location]:
    parent = Location.of(str(parse_overrides(overrides).get("workdir") or tempfile.gettempdir()))
    folder = parent / f"doctor-{uuid.uuid4().hex}"
    try:
        yield folder
    finally:
        folder.delete()


def _together(jobs: list[Job]) -> list[Result]:
    with launcher(jobs[0].settings) as launch:
        first = launch(replace(jobs[0], then=tuple(jobs[1:])), ignore)
    return [first, *first.pop("then", ())]


def _alone(job: Job) -> Result | Exception:
    try:
        return _together([job])[0]
    except Exception as error:
        return error


def _check(
    name: str, found: Result | Exception, expected: Result, tolerance: float
) -> dict[str, Any]:
    if isinstance(found, Exception):
        return {"name": name, "ok": False, "detail": str(found).strip() or repr(found)}
    gap = abs(found["test"]["logloss"] - expected["test"]["logloss"])
    kernels = "+".join(sorted({table["kernel"] for table in found["tables"]}))
    detail = (
        f"{found['workers']} {found['device']}, {kernels}: log loss {gap:.1e} from one CPU "
        f"worker's, {found['train_rows_per_s']:,} rows/s, "
        f"{found['loader_wait']:.0%} waiting for data"
    )
    return {"name": name, "ok": gap <= tolerance, "detail": detail}
