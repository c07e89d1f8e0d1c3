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
            draw(progress.folder, progress.done + sum(progress.running.values()), progress.total, parts)

        yield show


@contextlib.contextmanager
def _bar(opening: str) -> Iterator[Callable[[Path, float, int, list[str]], None]]:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (bars.BarColumn(bar_width=None), bars.TextColumn("{task.description}", markup=False))
    first: tuple[float, float] | None = None
    printed_at = time.monotonic()

    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(opening, total=None)

        def draw(folder: Path, done: float, total: int, parts: list[str]) -> None:
            nonlocal first, printed_at
            now = time.monotonic()
            if first is None:
                first = now, done
                console.print(f"Training in {folder}")
            if done > first[1]:
                minutes, rest = divmod(round((now - first[0]) * (total - done) / (done - first[1])), 60)
                parts = [*parts, f"{minutes}:{rest:02} left"]
            bar.update(task, completed=done, total=total, description="  ".join(parts))
            if (now - printed_at >= _SECONDS_BETWEEN_LINES or done == total) and not console.is_terminal:
                console.print("  ".join(parts))
                printed_at = now

        yield draw


@contextlib.contextmanager
def showing_notices() -> Iterator[None]:
    log, handler = logging.getLogger("jaxdaw"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
