"""TensorBoard events, one TensorBoard run for each seed."""

import contextlib
import importlib
import json
import struct
import time
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdaw.core.outputs import Outputs
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import walk
from jaxdaw.settings.redaction import redacted


class TensorBoard:
    """A tracker that writes TensorBoard's event files itself, in the caller's thread.

    tensorboardX's `SummaryWriter` hands events to a thread of its own, which `flush` does not wait for, and whose
    death on a full disk would block training for ever. Its `EventsWriter` leaves the file open if the disk is full.
    """

    def __init__(self, path: Path, config: Config, step: int) -> None:
        """Opens a new event file for each seed. Events past `step`, left by a killed run, are hidden."""
        self.summary = importlib.import_module("tensorboardX.summary")
        self.events = importlib.import_module("tensorboardX.proto.event_pb2")
        self.records = importlib.import_module("tensorboardX.record_writer")
        self.files = {}
        settings = _hyperparameters(config)
        with contextlib.ExitStack() as opened:
            for seed in config.seed_values:
                folder = path / f"seed-{seed}"
                folder.mkdir(parents=True, exist_ok=True)
                # TensorBoard reads files in the order of their names.
                file = folder / f"events.out.tfevents.{time.time_ns()}"
                self.files[seed] = opened.enter_context(file.open("xb"))
                self._write_header(seed, step, settings | {"seed": seed, "run": path.parent.name})
            self.opened = opened.pop_all()

    def scalars(self, seed: int, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._write(seed, step, summary=self.summary.scalar(name, value))

    def histogram(self, seed: int, step: int, name: str, values: np.ndarray) -> None:
        self._write(seed, step, summary=self.summary.histogram(name, values, bins=30))

    def media(self, seed: int, step: int, outputs: Outputs) -> None:
        for name, value in outputs.items():
            if isinstance(value, np.ndarray):
                summary = self.summary.image(name, value, dataformats="HWC")
            else:
                # Indented, so that TensorBoard's Markdown shows it as it is.
                summary = self.summary.text(name, "    " + str(value).replace("\n", "\n    "))
            self._write(seed, step, summary=summary)

    def table(self, seed: int, step: int, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        header = list(rows[0])
        lines = [header, ["---"] * len(header)]
        for row in rows:
            lines.append(["" if value is None else f"{value:.6g}" for value in row.values()])
        text = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        self._write(seed, step, summary=self.summary.text(f"tables/{name}", text))

    def flush(self) -> None:
        for file in self.files.values():
            file.flush()

    def close(self, failed: Container[int]) -> None:
        self.opened.close()

    def _write_header(self, seed: int, step: int, settings: Mapping[str, Any]) -> None:
        self._write(seed, 0, file_version="brain.Event:2")
        # TensorBoard drops the earlier files' events from the step of a start on.
        self._write(seed, step + 1, session_log={"status": "START"})
        for summary in self.summary.hparams(settings, {"eval/return_mean": 0, "eval/length_mean": 0}):
            self._write(seed, 0, summary=summary)

    def _write(self, seed: int, step: int, **content: Any) -> None:
        event = self.events.Event(wall_time=time.time(), step=step, **content).SerializeToString()
        # A TFRecord is a length and then the data, each followed by its checksum.
        for part in (struct.pack("<Q", len(event)), event):
            self.files[seed].write(part + struct.pack("<I", self.records.masked_crc32c(part)))


def _hyperparameters(config: Config) -> dict[str, Any]:
    """Returns the settings by dotted name, as the numbers and strings that TensorBoard takes."""
    values = {name: redacted(value, name) for name, _, value in walk(config)} | {"agent.name": config.agent.name}
    return {
        name: value if isinstance(value, int | float | str) else json.dumps(value) for name, value in values.items()
    }
