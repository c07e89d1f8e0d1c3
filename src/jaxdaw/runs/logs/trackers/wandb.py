"""Weights & Biases, with one of its runs for each seed. Its own variables, such as WANDB_MODE, apply as usual."""

import contextlib
import html
import importlib
import os
import secrets
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdaw.core.outputs import Outputs
from jaxdaw.runs.storage.files import write_atomically
from jaxdaw.settings.config import Config
from jaxdaw.settings.redaction import redacted

# Finishing waits for the upload, which with no network would be for ever. The seeds upload side by side.
_SECONDS_TO_FINISH = 300
_LEAST_SECONDS_A_SEED = 10
# The service gets the run's own results, and nothing about the machine or the console.
_SETTINGS = {
    "console": "off",
    "quiet": True,
    "init_timeout": 30,
    "finish_timeout_raises": True,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


class Wandb:
    """A tracker that logs to Weights & Biases. A resumed run continues the same record there."""

    def __init__(self, path: Path, config: Config, step: int) -> None:
        self.library = importlib.import_module("wandb")
        self.runs = {}
        identity = _identity(path)
        name = config.wandb_name or path.parent.resolve().name
        settings = _SETTINGS | {
            "host": os.environ.get("WANDB_HOST", ""),
            "finish_timeout": max(_SECONDS_TO_FINISH / config.seeds, _LEAST_SECONDS_A_SEED),
        }
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close, config.seed_values)
            for seed in config.seed_values:
                self.runs[seed] = self.library.init(
                    id=f"{identity}-{seed}",
                    resume="allow",
                    reinit="create_new",
                    project=config.wandb_project,
                    name=f"{name}-{seed}" if config.seeds > 1 else name,
                    group=config.wandb_group or name,
                    tags=config.wandb_tags,
                    config=redacted(config.as_dict()) | {"seed": seed},
                    allow_val_change=True,
                    dir=path.parent,
                    settings=self.library.Settings(**settings),
                )
                # Its own step counter cannot go back, as a resumed run does.
                self.runs[seed].define_metric("*", step_metric="step")
            on_failure.pop_all()

    def scalars(self, seed: int, step: int, values: Mapping[str, Any]) -> None:
        if values:
            self.runs[seed].log({**values, "step": step})

    def histogram(self, seed: int, step: int, name: str, values: np.ndarray) -> None:
        self.scalars(seed, step, {name: self.library.Histogram(values.astype(float), num_bins=30)})

    def media(self, seed: int, step: int, outputs: Outputs) -> None:
        wrapped = {name.replace(".", "_"): self._as_media(name, value) for name, value in outputs.items()}
        self.scalars(seed, step, wrapped)

    def table(self, seed: int, step: int, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        table = self.library.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])
        self.scalars(seed, step, {f"tables/{name}": table})

    def flush(self) -> None:
        """Does nothing, since wandb's own process writes as it goes."""

    def close(self, failed: Container[int]) -> None:
        runs = self.runs
        self.runs = {}
        late = False
        for seed, run in runs.items():
            with contextlib.suppress(Exception):  # A run that has already failed was reported then.
                try:
                    run.finish(exit_code=int(seed in failed))
                except TimeoutError:
                    late = True
        if late:
            raise TimeoutError("its upload is unfinished, and `wandb sync` can complete it")

    def _as_media(self, name: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.library.Image(value)
        page = value if name.endswith(".svg") else f"<pre>{html.escape(value)}</pre>"
        return self.library.Html(page, inject=False, data_is_not_path=True)


def _identity(folder: Path) -> str:
    """Returns the id that the run's records begin with, which is made once and kept in `folder`."""
    folder.mkdir(exist_ok=True)
    file = folder / "id"
    if not file.exists():
        write_atomically(file, secrets.token_hex(6))
    return file.read_text().strip()
