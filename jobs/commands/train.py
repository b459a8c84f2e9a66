"""`crossfield train`."""

from crossfield.jobs.commands.common import AsJson, Config, Overrides, report


def command(config: Config, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Prepare the data if needed, train, and test the best checkpoint."""
    from crossfield.pipeline.config.load import load_settings

    settings = load_settings(config, overrides or [])

    from crossfield.jobs.training import torchrun
    from crossfield.jobs.training.job import train
    from crossfield.jobs.training.summary import summary
    from crossfield.pipeline.tracking.progress import progress_display

    if torchrun.is_follower():
        torchrun.follow(settings)
        return
    with progress_display() as listener:
        result = train(settings, listener)
    report(result, summary(result, settings), as_json)
