"""Progress on standard error: bars on a terminal, a few plain lines elsewhere."""

import contextlib
import time
from collections.abc import Iterator
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from crossfield.pipeline.events import (
    Evaluated,
    Event,
    Listener,
    Notice,
    StageEnded,
    StageStarted,
    Trained,
    Working,
)
from crossfield.pipeline.metric_names import format_metrics
from crossfield.pipeline.runs import FINAL_STAGE, MAIN_STAGE
from crossfield.pipeline.secrets import redact

SECONDS_BETWEEN_LINES = 15


@contextlib.contextmanager
def progress_display() -> Iterator[Listener]:
    display = _Display(Console(stderr=True, markup=False, emoji=False, highlight=False))
    try:
        yield display.show
    finally:
        display.clear()


class _Display:
    """Shows one activity at a time, with the lines that stay printed above it."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.fields[status]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._bar = self._bars.add_task("", status="")
        self._began: dict[str, tuple[float, int]] = {}  # by activity: when, and how far it was
        self._last_line = time.monotonic()
        self._total_steps = 0

    def show(self, event: Event) -> None:
        match event:
            case Notice():
                self._line(event.text)
            case Working():
                self._working(event)
            case StageStarted():
                self._started(event)
            case Trained():
                status = (
                    f"step {event.step:,}/{self._total_steps:,}  loss {event.loss:.4f}  "
                    f"{event.rows_per_s:,.0f} rows/s"
                )
                self._advance(_activity(event.stage), event.step, self._total_steps, status)
            case Evaluated():
                metrics = format_metrics(event.metrics, 3, indent=4)
                mark = "  (best so far)" if event.best and event.split == "valid" else ""
                self._line(f"  step {event.step:,}  {event.split}  {metrics}{mark}")
            case StageEnded():
                self.clear()

    def clear(self) -> None:
        if self._bars.live.is_started:
            self._bars.stop()

    def _started(self, event: StageStarted) -> None:
        self._total_steps = event.total_steps
        self._began = {_activity(event.stage): (time.monotonic(), event.step)}
        workers = f"{event.workers} {event.device} worker{'s' * (event.workers > 1)}"
        resumed = f", from step {event.step:,}" if event.step else ""
        self._line(
            f"{_activity(event.stage)}: {event.parameters:,} parameters, up to "
            f"{event.total_steps:,} steps on {workers} in {event.precision}{resumed}"
        )

    def _working(self, event: Working) -> None:
        if event.done in (0, event.total):
            self._began.pop(event.what, None)
        if event.done == event.total:
            self.clear()
            return
        speed = self._speed(event.what, event.done)
        unit, size = ("MB", 1e6) if event.unit == "bytes" else (event.unit, 1)
        status = f"{event.done / size:,.0f} {unit}" if event.done else ""
        if speed >= size:
            status += f"  {speed / size:,.0f} {unit}/s"
        self._advance(event.what, event.done, event.total, status)

    def _speed(self, activity: str, done: int) -> float:
        now = time.monotonic()
        since, done_then = self._began.setdefault(activity, (now, done))
        return (done - done_then) / max(now - since, 1e-9)

    def _advance(self, activity: str, done: int, total: int | None, status: str) -> None:
        speed = self._speed(activity, done)
        if total and speed > 0:
            status += f"  {timedelta(seconds=round(max(total - done, 0) / speed))} left"
        if self._console.is_interactive:
            self._bars.tasks[0].total = total  # `update` cannot set it back to unknown
            self._bars.update(self._bar, description=activity, completed=done, status=status)
            self._bars.start()
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._line(f"{activity}  {status}".rstrip())

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        self._console.print(redact(text), soft_wrap=True)


def _activity(stage: str) -> str:
    names = {MAIN_STAGE: "Training", FINAL_STAGE: "Training on the held-out rows"}
    return names.get(stage, f"Pre-training {stage}")
