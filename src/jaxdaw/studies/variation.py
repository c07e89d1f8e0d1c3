"""Finds the settings in which runs differ, and tells those that were varied from those that came with another."""

from collections import defaultdict
from collections.abc import Sequence

from jaxdaw.settings.sweeps import shown
from jaxdaw.studies.records import Record

AGENT = "agent.name"
# Settings that start with these decide how a run is watched or where it runs, but not what it learns.
_INCIDENTAL = (
    "seed",
    "log_steps",
    "eval_steps",
    "checkpoint_",
    "device",
    "env_workers",
    "env_info",
    "on_host",
    "task_clips",
    "on_track",
    "on_simulator",
    "outputs_at",
    "tensorboard",
    "wandb",
)


def differing(records: Sequence[Record]) -> list[str]:
    """Names the settings that have more than one value among the runs that have them.

    For an option of the environment, to be absent counts as a value.
    """
    absent_options = {name: "" for record in records for name in record.settings if "env_options." in name}
    values = defaultdict(set)
    for record in records:
        for name, value in (absent_options | record.settings).items():
            values[name].add(shown(value))
    return [name for name, seen in values.items() if len(seen) > 1 and not name.startswith(_INCIDENTAL)]


def varied(records: Sequence[Record]) -> dict[Record, dict[str, str]]:
    """Returns each run's values of the settings that were varied, as text.

    An agent or a memory model brings settings of its own. Those count only if they differ among runs of that one.
    """
    names = differing(records)
    switches = [name for name in names if _brings_settings(name, records)]
    found: dict[Record, dict[str, str]] = {record: {} for record in records}
    for name in names:
        above = [switch for switch in switches if is_under(name, switch)]
        peers = defaultdict(dict)
        for record in records:
            if name in record.settings:
                kinds = tuple(record.settings.get(switch) for switch in above)
                peers[kinds][record] = shown(record.settings[name])
        for values in peers.values():
            if len(set(values.values())) > 1:
                for record, value in values.items():
                    found[record][name] = value
    return found


def varied_names(records: Sequence[Record]) -> list[str]:
    found = {name for values in varied(records).values() for name in values}
    return [name for name in differing(records) if name in found]


def is_under(name: str, switch: str) -> bool:
    """Says whether the setting `name` is in the group whose kind `switch` picks."""
    group = switch.rpartition(".")[0]
    return name != switch and name.startswith(f"{group}.")


def _brings_settings(name: str, records: Sequence[Record]) -> bool:
    """Says whether `name` picks among groups that have different settings, which an optimiser's kind does not."""
    if name == AGENT:
        return True
    if not name.endswith(".kind"):
        return False
    having = [record for record in records if name in record.settings]
    return len({frozenset(other for other in record.settings if is_under(other, name)) for record in having}) > 1
