"""The `crossfield` command."""

import gc
import io
import pkgutil
import sys

import typer

from crossfield.jobs.environment import prepare_environment
from crossfield.pipeline.errors import UserError

# Each is the function `command` in jobs/commands/<name>.py.
COMMANDS = (
    "train", "resume", "prepare", "init", "synth", "inspect", "models", "plan", "submit",
    "predict", "evaluate", "explain", "recommend", "similar", "embeddings", "compare", "tune",
    "export", "serve", "ui", "sync", "doctor",
)  # fmt: skip
# `submit` passes unknown options on. The others answer `--epochs 3` with the key=value form.
TAKE_ANY_OPTION = ("submit", "train", "prepare")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"crossfield {version('crossfield')}")
        raise typer.Exit


def _before_any_command(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, help="Show the version and exit."
    ),
) -> None:
    prepare_environment()


def build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        help="Train, track and ship recommendation models.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_before_any_command)
    chosen = [name for name in arguments[:1] if name in COMMANDS]
    for name in chosen or COMMANDS:
        command = pkgutil.resolve_name(f"crossfield.jobs.commands.{name}:command")
        context = {"ignore_unknown_options": name in TAKE_ANY_OPTION}
        app.command(name, short_help=command.__doc__, context_settings=context)(command)
    return app


def main() -> None:
    gc.set_threshold(10_000)  # at Python's 700, collecting takes a sixth of torch's import
    if isinstance(sys.stdout, io.TextIOWrapper):  # names and values may be in any script
        sys.stdout.reconfigure(errors="backslashreplace")
    if "--json" in sys.argv:  # Ray reports a lost worker there, and a user's model may print too
        sys.stdout = sys.stderr
    try:
        build_app(sys.argv[1:])()
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # else Python spends half a second collecting torch's objects at exit
