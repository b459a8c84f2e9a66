"""The `crossfield` command."""

import gc
import pkgutil
import sys

import typer

from jobs.environment import prepare_environment
from pipeline.errors import UserError

# Each is the function `command` in jobs/commands/<name>.py.
COMMANDS = (
    "train", "resume", "prepare", "init", "synth", "inspect", "models", "plan", "submit",
    "predict", "evaluate", "recommend", "compare", "tune", "export", "serve", "ui", "sync",
    "doctor",
)  # fmt: skip


def build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        help="Train, track and ship recommendation models.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(prepare_environment)
    chosen = [name for name in arguments[:1] if name in COMMANDS]
    for name in chosen or COMMANDS:
        passes_options_on = {"ignore_unknown_options": name == "submit"}
        app.command(name, context_settings=passes_options_on)(
            pkgutil.resolve_name(f"jobs.commands.{name}:command")
        )
    return app


def main() -> None:
    try:
        build_app(sys.argv[1:])()
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # else Python spends half a second collecting torch's objects at exit
