"""`crossfield prepare`."""

import time

from crossfield.jobs.commands.common import AsJson, Config, Overrides, report


def command(config: Config, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Turn raw files into a prepared data set. `train` does this too, when it is needed."""
    start = time.perf_counter()
    from crossfield.pipeline.config.load import load_settings

    settings = load_settings(config, overrides or ())

    from crossfield.jobs.prepare import prepare
    from crossfield.pipeline.data.manifest import SPLITS
    from crossfield.pipeline.tracking.progress import progress_display

    with progress_display() as listener:
        prepared = prepare(settings, listener)
    dataset = prepared.dataset
    rows = {split: dataset.rows(split) for split in SPLITS}
    result = {
        "dataset": str(dataset.folder),
        "rows": rows,
        "seconds": {"prepare": prepared.seconds, "total": time.perf_counter() - start},
        "reused": prepared.reused,
        "rejected_rows": dataset.manifest.rejected_rows,
        "notes": dataset.manifest.notes,
    }
    what = "Already prepared" if prepared.reused else f"Prepared in {prepared.seconds:.1f} s"
    counts = ", ".join(f"{count:,} {split}" for split, count in rows.items())
    lines = [f"{what}: {counts} rows.", *dataset.manifest.notes, f"Data set: {dataset.folder}"]
    report(result, "\n".join(lines), as_json)
