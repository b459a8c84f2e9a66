"""The lines that close a run: what was trained, how well, and where it is."""

import shlex
from itertools import groupby
from operator import itemgetter

from crossfield.jobs.training.worker import Result
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.metric_names import format_metrics, slices_of
from crossfield.pipeline.secrets import redact


def summary(result: Result, settings: Settings) -> str:
    workers = f"{result['workers']} {result['device']} worker{'s' * (result['workers'] > 1)}"
    lines = [
        f"Trained {result['model']} ({result['parameters']:,} parameters) on "
        f"{result['rows']['train']:,} rows: {result['steps']:,} steps at "
        f"{result['train_rows_per_s']:,} rows/s on {workers}, "
        f"{result['seconds']['total']:.1f} s in all."
    ]
    lines += [f"  start   {split} {format_metrics(m)}" for split, m in result["start"].items()]
    if result["valid"]:
        first, *targets = format_metrics(result["valid"]).splitlines()
        lines += [f"  valid   {first}  (step {result['best_step']:,})", *targets]
    if result["test"]:
        lines.append(f"  test    {format_metrics(result['test'])}")
    for split, constant in list(result["constant"].items())[-1:]:
        lines.append(f"  always predicting the {split} mean: {format_metrics(constant)}")
    for target, slices in groupby(slices_of(result["test_details"]), itemgetter(0)):
        for _, value, figures in list(slices)[:10]:
            lines.append(f"          {target}{', ' * bool(target)}{value}: {figures}")
    notes = [*result["notes"], result["test_details"].get("note")]
    lines += [f"  note    {note}" for note in notes if note]
    lines.append(f"  run     {result['run']}")
    if result["mlflow_run_id"]:
        local = f"crossfield ui --workdir {shlex.quote(settings.workdir)}"
        lines.append(f"  MLflow  {redact(settings.tracking.chosen_uri or local)}")
    return "\n".join(lines)
