"""Progress on stderr: a bar in a terminal, and a line now and then in a log file."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console

if TYPE_CHECKING:
    from jaxdaw import Progress, SweepProgress

_SECONDS_BETWEEN_LINES = 10


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[["Progress"], None]]:
    with _bar("compiling") as draw, showing_notices():

        def show(progress: "Progress") -> None:
            parts = [f"{progress.steps:,}/{progress.total_steps:,} steps"]
            if progress.steps_per_second is not None:
                parts.append(f"{progress.steps_per_second:,.0f}/s")
            if progress.episode_return is not None:
                parts.append(f"return {progress.episode_return:.4g}")
            draw(progress.folder, progress.steps, progress.total_steps, parts)

        yield show


@contextlib.contextmanager
def sweep_display() -> Iterator[Callable[["SweepProgress"], None]]:
    with _bar("checking every point") as draw:

        def show(progress: "SweepProgress") -> None:
            parts = [f"{progress.done:,}/{progress.total:,} points", f"{len(progress.running)} running"]
            done = progress.done + sum(progress.running.values())
            draw(progress.folder, done, progress.total, parts)

        yield show


@contextlib.contextmanager
def _bar(opening: str) -> Iterator[Callable[[Path, float, int, list[str]], None]]:
    """Yields a function that shows how much of a total is done. Until its first call, the bar says `opening`."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    started_at: float | None = None
    done_at_start = 0.0
    printed_at = time.monotonic()

    with bars.Progress(
        bars.BarColumn(bar_width=None),
        bars.TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(opening, total=None)

        def draw(folder: Path, done: float, total: int, parts: list[str]) -> None:
            nonlocal started_at, done_at_start, printed_at
            now = time.monotonic()
            if started_at is None:
                started_at = now
                done_at_start = done
                console.print(f"Training in {folder}")
            if done > done_at_start:
                seconds_left = (now - started_at) * (total - done) / (done - done_at_start)
                minutes, seconds = divmod(round(seconds_left), 60)
                parts = [*parts, f"{minutes}:{seconds:02} left"]
            bar.update(task, completed=done, total=total, description="  ".join(parts))
            if (now - printed_at >= _SECONDS_BETWEEN_LINES or done == total) and not console.is_terminal:
                console.print("  ".join(parts))
                printed_at = now

        yield draw


@contextlib.contextmanager
def showing_notices() -> Iterator[None]:
    """Shows on stderr what the library logs."""
    log = logging.getLogger("jaxdaw")
    handler = logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
