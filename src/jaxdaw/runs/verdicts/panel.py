"""All that a verdict needs of a log: judges that no policy was trained in, and the rule in use."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from jaxdaw.envs.simulator.ensemble import Ensemble
from jaxdaw.envs.simulator.environment import Simulator
from jaxdaw.envs.simulator.folder import Stored, read_ensemble, write_ensemble
from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.errors import InputError
from jaxdaw.runs.verdicts.inferring import Inferred, inferred_with
from jaxdaw.runs.verdicts.rule import Network

_JUDGES = "judges.safetensors"
_RULE = "rule.safetensors"


@dataclass(frozen=True, eq=False)
class Panel:
    signals: Signals
    record: Record
    """It has every row, and the operators' are marked `manual` even if the log did not say."""
    judges: Ensemble
    inferred: Inferred
    episode_steps: int
    """A length that is long beside the plant's slowest response."""

    @functools.cached_property
    def seen(self) -> Record:
        return self.record.part(~self.record.held_out)

    @functools.cached_property
    def held_out(self) -> Record:
        return self.record.part(self.record.held_out)

    @functools.cached_property
    def plant(self) -> Simulator:
        """The judges on the held-out rows, with the user's own reward."""
        return Simulator(self.signals, self.judges, self.held_out, self.held_out.rows, caution=0, keeps_order=True)


def write_panel(panel: Panel, folder: Path) -> None:
    write_ensemble(folder / _JUDGES, panel.judges)
    arrays = panel.inferred.rule.network._asdict()
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    (folder / _RULE).write_bytes(safetensors.numpy.save(contiguous))


def read_panel(stored: Stored) -> Panel:
    try:
        judges = read_ensemble(stored.path / _JUDGES, stored.signals)
        arrays = safetensors.numpy.load_file(stored.path / _RULE)
        network = Network(*(arrays[name] for name in Network._fields))
    except (OSError, LookupError, safetensors.SafetensorError) as error:
        raise InputError(
            f"The judges of {stored.path} are damaged ({error}). Make it again with `jaxdaw fit`."
        ) from None
    inferred = inferred_with(network, stored.signals, stored.record)
    return Panel(stored.signals, stored.record, judges, inferred, stored.episode_steps)
