"""`crossfield resume`."""

from crossfield.jobs.commands.common import AsJson, Overrides, RunReference, Workdir, report


def command(
    run: RunReference,
    overrides: Overrides = None,
    workdir: Workdir = "workdir",
    as_json: AsJson = False,
) -> None:
    """Continue a stopped run from its last checkpoint."""
    from crossfield.jobs.training import torchrun
    from crossfield.jobs.training.job import resume
    from crossfield.jobs.training.opening import resumed_settings
    from crossfield.jobs.training.summary import summary
    from crossfield.pipeline.config.load import parse_overrides
    from crossfield.pipeline.runs import Run
    from crossfield.pipeline.tracking.progress import progress_display

    overrides = overrides or []
    found = Run.find(run, str(parse_overrides(overrides).get("workdir", workdir)))
    settings = resumed_settings(found.record().settings, overrides)
    if torchrun.is_follower():
        torchrun.follow(settings)
        return
    with progress_display() as listener:
        result = resume(found, overrides, listener)
    report(result, summary(result, settings), as_json)
