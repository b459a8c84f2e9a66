"""The steps of a preparation, in order."""

import contextlib
import errno

from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import Counted, Dataset, Manifest, is_prepared
from crossfield.pipeline.data.prepare.classes import check_classes
from crossfield.pipeline.data.prepare.counts import count_values
from crossfield.pipeline.data.prepare.fit import copy_encoding, fit_encoding
from crossfield.pipeline.data.prepare.histories import build_histories
from crossfield.pipeline.data.prepare.inputs import Inputs
from crossfield.pipeline.data.prepare.scratch import Steps
from crossfield.pipeline.data.prepare.shards import write_shards
from crossfield.pipeline.data.prepare.splits import plan_splits
from crossfield.pipeline.data.prepare.stage import stage
from crossfield.pipeline.data.raw.side import store_side_files
from crossfield.pipeline.data.raw.stamps import blaming_changes
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, ignore
from crossfield.pipeline.parallel import MapChores
from crossfield.pipeline.storage import Location
from crossfield.pipeline.versioned import write_versioned


def reuse_dataset(folder: Location) -> Dataset:
    if (folder / "scratch").exists():  # its preparation was stopped at the very end
        _tidy(folder)
    return Dataset.open(folder)


def build_dataset(
    inputs: Inputs, folder: Location, map_chores: MapChores, listener: Listener = ignore
) -> Dataset:
    """Continues whatever an earlier or a simultaneous attempt has left in the folder."""
    steps = Steps(folder / "scratch", map_chores, listener)
    try:
        with blaming_changes(*inputs.stamps.values()):
            _build(inputs, folder, steps)
    except (OSError, UserError) as error:
        if is_prepared(folder):
            pass  # by another process, which then removed the working files
        elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(
                f"The disk under {folder} is full. Free some space and run the same command "
                "again: it continues from the finished pieces."
            ) from error
        else:
            raise
    _tidy(folder)
    return Dataset.open(folder)


def _build(inputs: Inputs, folder: Location, steps: Steps) -> None:
    data, earlier = inputs.data, inputs.earlier
    chunks, rejected = stage(steps, inputs, folder / "rejected")
    splitter = plan_splits(steps, data, chunks, given=inputs.files)
    notes = list(splitter.notes)
    if rejected:
        notes.append(f"Skipped {rejected:,} malformed rows, which are kept in {folder}/rejected.")

    counts, until = {}, None
    if earlier and not data.extend_vocabulary:
        encoding = copy_encoding(data, earlier, folder / "encoding")
    else:
        counted = count_values(steps, splitter, chunks, earlier, folder / "counts")
        encoding = fit_encoding(steps, data, counted, earlier, folder / "encoding")
        counts = {file.name: checksum for file, checksum in counted.partitions.items()}
        until = counted.until
        if earlier and earlier.counted and not earlier.partitions:
            notes.append("The earlier counts of values that had no id were not there to carry.")
    store_side_files(data, folder / "encoding")

    histories = build_histories(steps, chunks, Encoder(folder / "encoding", encoding), earlier)
    shards, tallies = write_shards(steps, splitter, chunks, histories, encoding, folder)
    if not shards["train"]:
        raise UserError(" ".join([f"{data.path} leaves no rows to train on.", *notes]))
    for target in encoding.targets:
        check_classes(inputs, target, tallies)
    manifest = Manifest(
        digest=folder.name,
        shards=shards,
        notes=notes,
        tallies=tallies,
        rejected_rows=rejected,
        counts=counts,
        counted=Counted(files=[*inputs.marks.values()], until=until),
    )
    if data.is_user_item:
        from crossfield.pipeline.data.prepare.user_item import store_log  # loads SciPy

        store_log(steps, inputs, splitter, chunks, Dataset(folder, manifest, encoding))
    write_versioned(encoding, folder / "encoding" / "encoding.json")
    inputs.check_tables_unchanged()
    write_versioned(manifest, folder / "manifest.json")


def _tidy(folder: Location) -> None:
    """Remove the working files, and what a killed attempt left half-written."""
    with contextlib.suppress(OSError):  # another process is still at work, and will tidy in turn
        for file, _ in folder.entries(recursive=True):
            if file.name.endswith(".tmp"):
                file.delete()
        (folder / "scratch").delete()
