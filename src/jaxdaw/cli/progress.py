"""Progress on stderr: a bar in a terminal, and a line now and then in a log file."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console

if TYPE_CHECKING:
    from jaxdaw import Progress

_SECONDS_BETWEEN_LINES = 10


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[["Progress"], None]]:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (bars.BarColumn(bar_width=None), bars.TextColumn("{task.description}", markup=False))
    first: tuple[float, int] | None = None
    printed_at = time.monotonic()

    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("compiling", total=None)

        def show(progress: "Progress") -> None:
            nonlocal first, printed_at
            now = time.monotonic()
            if first is None:
                first = now, progress.steps
                console.print(f"Training in {progress.folder}")
            text = _describe(progress, now - first[0], progress.steps - first[1])
            bar.update(task, completed=progress.steps, total=progress.total_steps, description=text)
            due = now - printed_at >= _SECONDS_BETWEEN_LINES or progress.steps == progress.total_steps
            if due and not console.is_terminal:
                console.print(text)
                printed_at = now

        with _showing_notices():
            yield show


@contextlib.contextmanager
def _showing_notices() -> Iterator[None]:
    log, handler = logging.getLogger("jaxdaw"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def _describe(progress: "Progress", seconds: float, steps_done: int) -> str:
    parts = [f"{progress.steps:,}/{progress.total_steps:,} steps"]
    if progress.steps_per_second is not None:
        parts.append(f"{progress.steps_per_second:,.0f}/s")
    if progress.episode_return is not None:
        parts.append(f"return {progress.episode_return:.4g}")
    if steps_done:
        minutes, rest = divmod(round(seconds * (progress.total_steps - progress.steps) / steps_done), 60)
        parts.append(f"{minutes}:{rest:02} left")
    return "  ".join(parts)
