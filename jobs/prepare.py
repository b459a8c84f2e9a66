"""Prepare a data set, unless it is there already."""

import time
from dataclasses import dataclass

from crossfield.jobs.parallel import CPUS, MOST_THREADS, chore_map
from crossfield.jobs.ray.cluster import check_storage
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.data.manifest import Dataset, is_prepared
from crossfield.pipeline.data.prepare.build import build_dataset, reuse_dataset
from crossfield.pipeline.data.prepare.digest import digest_of
from crossfield.pipeline.data.prepare.inputs import Inputs
from crossfield.pipeline.data.prepare.size import check_disk, estimate_cells
from crossfield.pipeline.data.raw.stamps import InputChanged
from crossfield.pipeline.events import Listener, Notice, ignore
from crossfield.pipeline.storage import Location

# From here on, the seconds that a private Ray takes to start matter little. It pays sooner on a
# machine with more CPUs than threads can use.
RAY_FROM_CELLS = 60e6 if CPUS > MOST_THREADS else 1e9


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    seconds: float  # Ray's start and end left out
    reused: bool


def prepare(settings: Settings, listener: Listener = ignore) -> Prepared:
    start = time.perf_counter()
    data = settings.data
    if data.count_held_out is None:
        # Other than from its vocabulary, a warm start gets the earlier ids by counting as it did.
        counted = settings.final_splits and (data.vocabulary_from or settings.train.final_pass)
        data = data.model_copy(update={"count_held_out": bool(counted)})
    inputs = Inputs.find(data, settings.workdir)
    folder = Location.of(settings.workdir) / "datasets" / digest_of(inputs)
    if is_prepared(folder):
        listener(Notice(f"Reusing the prepared data set {folder}"))
        return Prepared(reuse_dataset(folder), time.perf_counter() - start, reused=True)
    cells = estimate_cells(inputs)
    check_disk(folder, cells, listener)
    planning = time.perf_counter() - start
    try:
        with chore_map(settings.ray, large=cells >= RAY_FROM_CELLS) as map_chores:
            check_storage(settings, [files[0] for files in inputs.files.values()])
            start = time.perf_counter()
            dataset = build_dataset(inputs, folder, map_chores, listener)
            return Prepared(dataset, planning + time.perf_counter() - start, reused=False)
    except InputChanged:
        folder.delete()  # now that no chore writes to it
        raise
