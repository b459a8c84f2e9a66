"""The ways a job ends early that are no fault of the code."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in settings or input. The command line prints it alone and exits with 2."""


class Stopped(SystemExit):
    """Training was asked to stop, and saved a checkpoint at `step` first."""

    def __init__(self, step: int) -> None:
        super().__init__(step)
        self.step = step
        self.code = 143  # as after SIGTERM


def suggestion(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    known = sorted(choices)
    by_lower_case = {choice.lower(): choice for choice in known}
    if nearest := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {prefix}{by_lower_case[nearest[0]]}?"
    return f"Choose from: {', '.join(known) or 'nothing'}."
