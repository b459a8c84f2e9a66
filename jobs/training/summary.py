"""The lines that close a run: what was trained, how well, and where it is."""

import shlex

from crossfield.jobs.training.worker import Result
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.secrets import redact
from crossfield.pipeline.tracking.progress import format_metrics


def summary(result: Result, settings: Settings) -> str:
    workers = f"{result['workers']} {result['device']} worker{'s' * (result['workers'] > 1)}"
    lines = [
        f"Trained {result['model']} ({result['parameters']:,} parameters) on "
        f"{result['rows']['train']:,} rows: {result['steps']:,} steps at "
        f"{result['train_rows_per_s']:,} rows/s on {workers}, "
        f"{result['seconds']['total']:.1f} s in all."
    ]
    if result["valid"]:
        lines.append(f"  valid   {format_metrics(result['valid'])}  (step {result['best_step']:,})")
    if result["test"]:
        lines.append(f"  test    {format_metrics(result['test'])}")
    for report in result["test_details"].get("slices", [])[:10]:
        shown = {name: report[name] for name in result["valid"] if name in report}
        figures = f"{report['rows']:,} rows  {format_metrics(shown)}"
        lines.append(f"          {report['value']}: {figures}")
    notes = [*result["notes"], result["test_details"].get("note")]
    lines += [f"  note    {note}" for note in notes if note]
    lines.append(f"  run     {result['run']}")
    if result["mlflow_run_id"]:
        local = f"crossfield ui --workdir {shlex.quote(settings.workdir)}"
        lines.append(f"  MLflow  {redact(settings.tracking.chosen_uri or local)}")
    return "\n".join(lines)
