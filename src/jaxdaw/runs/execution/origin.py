"""The stored run that a new one starts from: whether it fits, and the weights that it hands on."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from jaxdaw.agents.common.fine_tuning import FineTunes
from jaxdaw.agents.common.hooks import optional_state
from jaxdaw.agents.common.protocol import Agent, build_agent
from jaxdaw.core.hooks import implements
from jaxdaw.core.naming import are_reordered
from jaxdaw.core.packing import named_leaves
from jaxdaw.core.spaces import Box, Space, Spaces, name_of
from jaxdaw.errors import InputError
from jaxdaw.runs.execution.plan import Plan, agent_parts, mode_of
from jaxdaw.runs.storage.arrays import inside, where_they_fit
from jaxdaw.runs.storage.checkpoint import Checkpoint, latest_checkpoint
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import CHECKPOINTS, CONFIG
from jaxdaw.settings.agents import traits
from jaxdaw.settings.baseline import Baseline
from jaxdaw.settings.choices import values_of
from jaxdaw.settings.config import Config


@dataclass(frozen=True)
class Origin:
    record: dict[str, Any]
    """The source's `path` and `step`, and the `seeds` that the new ones start from."""
    states: dict[int, Any]
    """The source's agent's, by the new seed."""


def open_source(config: Config) -> Checkpoint:
    folder = Folder.existing(str(config.init_from))
    if (source := latest_checkpoint(folder / CHECKPOINTS, with_states=False)) is None:
        raise InputError(f"{folder.path} has no checkpoint, so it has no weights to start from.")
    if isinstance(source.config.agent, Baseline):
        raise InputError(f"{folder.path} is a baseline, which has no weights. A tree can imitate it, with --teacher.")
    if (theirs := source.config.agent.name) not in (config.agent.name, *traits(config.agent).also_starts_from):
        raise InputError(f"{folder.path} is a run of {theirs}, and this one of {config.agent.name}. {_remedy(source)}")
    if source.config.data is not None and traits(source.config.agent).offline_implementation:
        raise InputError(f"{folder.path} is a tree that was fitted to a log. A new one can imitate it, with --teacher.")
    return source


def require_same_spaces(spaces: Spaces, source: Checkpoint) -> None:
    ours, theirs = (_described(each) for each in (spaces.under_rules(source.spaces.rules), source.spaces))
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            here, there = (each.get(name, "absent") for each in (ours, theirs))
            raise InputError(f"The {name} is {here} here, but {there} in {_folder(source)}.")
    for kind in ("feature_names", "action_names"):
        here, there = (getattr(each, kind) for each in (spaces, source.spaces))
        if are_reordered(here, there):
            raise InputError(f"The {kind} are {here} here, but come in the order {there} in {_folder(source)}.")


def read_origin(plan: Plan, objects: Mapping[str, Any], source: Checkpoint, inert: Mapping[str, str]) -> Origin:
    """`inert` are the settings that have no effect in the new run, and so need not match."""
    agent, config, path = plan.agent, plan.config, _folder(source)
    if not implements(agent, FineTunes):
        raise InputError(f"The agent {config.agent.name} cannot be fine-tuned: it has no `start_from` and `inherits`.")
    _require_same_objects(config, source)
    ours, theirs = values_of(config), values_of(source.config)
    lacking = ours.keys() - theirs.keys() if source.config.agent.name != config.agent.name else ()
    for name in [name for name in ours if name.startswith("agent.") and name not in (*inert, *lacking)]:
        if ours[name] != theirs.get(name) and agent.inherits(name.removeprefix("agent.")):
            here, there = (list(x) if isinstance(x, tuple) else x for x in (ours[name], theirs.get(name)))
            raise InputError(f"{name} is {here!r}, but {path} was trained with {there!r}. {_remedy(source)}")

    # The source's other objects, such as an optimiser, shape only what is not handed on.
    shared = {name: value for name, value in objects.items() if name in source.config.python_objects}
    shapes = _shapes(
        build_agent(
            source.config.agent,
            source.spaces,
            agent_parts(source.config, source.spaces, shared),
            mode_of(source.config),
        )
    )
    optional, seeds, states = [f"agent.{name}" for name in optional_state(agent)], _source_seeds(config, source), {}
    for seed in dict.fromkeys(seeds):
        if seed in source.failed:
            raise InputError(f"Seed {seed} of {path} diverged. Pick another with --init-seed.")
        if not source.has_state(seed):
            raise InputError(f"The state of seed {seed} is missing from {source.path}, or damaged. Restore it.")
        states[seed] = where_they_fit(shapes, inside(source.state(seed, optional), "agent"))

    fresh = _shapes(plan.agent)
    wanted, given = named_leaves(fresh), named_leaves(jax.eval_shape(agent.start_from, fresh, states[seeds[0]]))
    for name in wanted | given:
        here, there = (f"{x[name].dtype}{list(x[name].shape)}" if name in x else None for x in (wanted, given))
        if here != there:
            found = f"{there} in {path}" if there else f"absent or of another size in {path}"
            raise InputError(f"The networks differ: {name} is {here or 'absent'} here, but {found}.")
    record = {"path": str(path.resolve()), "step": source.step, "seeds": seeds}
    return Origin(record, {new: states[old] for new, old in zip(config.seed_values, seeds, strict=True)})


def _shapes(agent: Agent) -> Any:
    return jax.eval_shape(lambda: agent.init(jax.random.key(0)))


def _require_same_objects(config: Config, source: Checkpoint) -> None:
    for name in traits(config.agent).policy_parts:
        if name in source.config.python_objects and name not in config.python_objects:
            raise InputError(f"{_folder(source)} was trained with your own `{name}`. Pass it from Python: {name}=...")
        if name in config.python_objects and name not in source.config.python_objects:
            raise InputError(f"{_folder(source)} was not trained with your own `{name}`, so it has no weights for it.")


def _source_seeds(config: Config, source: Checkpoint) -> list[int]:
    trained = source.config.seed_values
    lone = trained[0] if len(trained) == 1 and config.init_seed is None else config.init_seed
    seeds = [seed if lone is None else lone for seed in config.seed_values]
    if strangers := [seed for seed in seeds if seed not in trained]:
        had = f"seeds {trained[0]} to {trained[-1]}" if trained[1:] else f"only seed {trained[0]}"
        raise InputError(
            f"{_folder(source)} has {had}, so nothing can start from its seed {strangers[0]}. "
            "Give this run the same seeds, or start them all from one of those with --init-seed."
        )
    return seeds


def _described(spaces: Spaces) -> dict[str, str]:
    """All that decides what a network computes. Of an observation's bounds, that is only an image's scale."""

    def words(space: Space, *, bounds: bool) -> str:
        if not isinstance(space, Box):
            return f"a discrete space of shape {space.shape} with {list(space.sizes)} choices from {list(space.starts)}"
        text = f"a Box of shape {space.shape} and type {space.dtype if bounds else space.stored_dtype}"
        if bounds:
            return f"{text} from {list(space.low)} to {list(space.high)}"
        return f"{text}, an image up to {max(*space.high, 1)}" if space.is_image else text

    names = list(map(name_of, spaces.paths))
    parts = {name: words(space, bounds=False) for name, space in zip(names, spaces.observation, strict=True)}
    others = {"action": words(spaces.action, bounds=True), "use of action masks": "on" if spaces.masked else "off"}
    return parts | others | {"order of the parts": ", ".join(names)}


def _folder(source: Checkpoint) -> Path:
    return source.path.parent.parent


def _remedy(source: Checkpoint) -> str:
    return f"To take its settings, train {shlex.quote(str(_folder(source) / CONFIG))} in place of a preset."
