"""`crossfield train`."""

from jobs.commands.common import AsJson, Config, Overrides, report


def command(config: Config, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Prepare the data if needed, train, and test the best checkpoint."""
    from pipeline.config.load import load_settings

    settings = load_settings(config, overrides or [])

    from jobs import torchrun
    from jobs.summary import summary
    from jobs.train import train
    from pipeline.tracking.progress import progress_display

    if torchrun.is_follower():
        torchrun.follow(settings)
        return
    with progress_display() as listener:
        result = train(settings, listener)
    report(result, summary(result, settings), as_json)
