"""TensorBoard events, one TensorBoard run for each seed."""

import importlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdaw.core.outputs import Outputs
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import walk


class TensorBoard:
    def __init__(self, path: Path, config: Config, step: int) -> None:
        """Events past `step`, left by a killed run, are hidden."""
        library = importlib.import_module("tensorboardX")
        self.writers = {
            seed: library.SummaryWriter(str(path / f"seed-{seed}"), purge_step=step + 1) for seed in config.seed_values
        }
        values = {name: value for name, _, value in walk(config)} | {"agent.name": config.agent.name}
        values = {name: v if isinstance(v, int | float | str) else json.dumps(v) for name, v in values.items()}
        for seed, writer in self.writers.items():
            settings = values | {"seed": seed, "run": path.parent.name}
            for summary in library.summary.hparams(settings, {"eval/return_mean": 0, "eval/length_mean": 0}):
                writer.file_writer.add_summary(summary)

    def scalars(self, seed: int, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.writers[seed].add_scalar(name, value, step)

    def histogram(self, seed: int, step: int, name: str, values: np.ndarray) -> None:
        self.writers[seed].add_histogram(name, values, step, bins=30)

    def media(self, seed: int, step: int, outputs: Outputs) -> None:
        for name, value in outputs.items():
            if isinstance(value, np.ndarray):
                self.writers[seed].add_image(name, value, step, dataformats="HWC")
            else:
                # Indented, so that TensorBoard's Markdown shows it as it is.
                self.writers[seed].add_text(name, "    " + str(value).replace("\n", "\n    "), step)

    def table(self, seed: int, step: int, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        cells = [list(rows[0]), ["---"] * len(rows[0])]
        cells += [["" if value is None else f"{value:.6g}" for value in row.values()] for row in rows]
        self.writers[seed].add_text(f"tables/{name}", "\n".join(f"| {' | '.join(row)} |" for row in cells), step)

    def flush(self) -> None:
        for writer in self.writers.values():
            writer.flush()

    def close(self) -> None:
        for writer in self.writers.values():
            writer.close()
