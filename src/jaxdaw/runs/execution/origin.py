"""The stored run that a new one is fine-tuned from: whether it fits, and the weights that it hands on."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from jaxdaw.agents.common.fine_tuning import FineTunes
from jaxdaw.agents.common.hooks import optional_state
from jaxdaw.agents.common.protocol import Agent
from jaxdaw.core.hooks import implements
from jaxdaw.core.outputs import BEST_POLICY, LAST_POLICY, MAIN_POLICY
from jaxdaw.core.packing import Arrays, named_leaves
from jaxdaw.errors import InputError, unknown
from jaxdaw.runs.execution.plan import Plan
from jaxdaw.runs.play_off import winner_of
from jaxdaw.runs.references import with_policy
from jaxdaw.runs.storage.arrays import inside, where_they_fit
from jaxdaw.runs.storage.checkpoint import Checkpoint, latest_checkpoint
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import CHECKPOINTS, CONFIG
from jaxdaw.runs.stored_agent import stored_agent
from jaxdaw.settings.agents import traits
from jaxdaw.settings.choices import values_of
from jaxdaw.settings.config import Config


@dataclass(frozen=True)
class Origin:
    record: dict[str, Any]
    """The source's `path` and `step`, and the `seeds` that the new ones start from."""
    states: dict[int, Any]
    """The states of the source's agent, by the new seed."""


def open_source(config: Config) -> Checkpoint:
    given, _ = with_policy(config.init_from)
    folder = Folder.existing(given)
    source = latest_checkpoint(folder / CHECKPOINTS, with_states=False)
    if source is None:
        raise InputError(f"{folder.path} has no checkpoint, so it has no weights to start from.")
    if source.config.is_baseline:
        raise InputError(f"{folder.path} is a baseline, which has no weights. A tree can imitate it, with --teacher.")
    source_agent = source.config.agent.name
    if source_agent not in (config.agent.name, *traits(config.agent).also_starts_from):
        raise InputError(
            f"{folder.path} is a run of {source_agent}, and this one of {config.agent.name}. {_remedy(source)}"
        )
    if source.config.data is not None and traits(source.config.agent).offline_implementation:
        raise InputError(f"{folder.path} is a tree that was fitted to a log. A new one can imitate it, with --teacher.")
    return source


def read_origin(plan: Plan, objects: Mapping[str, Any], source: Checkpoint, inert: Mapping[str, str]) -> Origin:
    """`inert` are the settings that have no effect in the new run, and so need not match."""
    agent = plan.agent
    config = plan.config
    if not implements(agent, FineTunes):
        raise InputError(f"The agent {config.agent.name} cannot be fine-tuned: it has no `start_from` and `inherits`.")
    _require_same_objects(config, source)
    _require_same_settings(agent, config, source, inert)

    # The source's other objects, such as an optimiser, shape only what is not handed on.
    shared = {name: value for name, value in objects.items() if name in source.config.python_objects}
    shapes = _state_shapes(stored_agent(source, shared))
    optional = [f"agent.{name}" for name in optional_state(agent)]
    seeds = _source_seeds(config, source)
    _, policy = with_policy(config.init_from)
    states = {}
    for seed in dict.fromkeys(seeds):
        if seed in source.failed:
            raise InputError(f"Seed {seed} of {folder_of(source)} diverged. Pick another with --init-seed.")
        if not source.has_state(seed):
            raise InputError(f"The state of seed {seed} is missing from {source.path}, or damaged. Restore it.")
        states[seed] = where_they_fit(shapes, inside(_state_of(source, seed, policy, optional), "agent"))
    _require_same_networks(agent, _state_shapes(plan.agent), states[seeds[0]], source)
    record = {"path": str(folder_of(source).resolve()), "step": source.step, "seeds": seeds}
    return Origin(record, {new: states[old] for new, old in zip(config.seed_values, seeds, strict=True)})


def folder_of(source: Checkpoint) -> Path:
    return source.path.parent.parent


def _state_of(source: Checkpoint, seed: int, policy: str | None, optional: list[str]) -> Arrays:
    """The state that the seed had when `policy` was made, so that its critic and statistics suit the weights."""
    if policy in (None, MAIN_POLICY):
        policy = winner_of(source, seed)
    if policy == LAST_POLICY:
        return source.state(seed, optional)
    if policy != BEST_POLICY:
        raise unknown("policy", policy, (MAIN_POLICY, LAST_POLICY, BEST_POLICY))
    state = source.best_state(seed)
    if state is None:
        raise InputError(
            f"{source.path} lacks the critic and statistics that go with the best policy of seed {seed}. Start from "
            f"its last policy with --init-from {shlex.quote(f'{folder_of(source)}:{LAST_POLICY}')}."
        )
    return state


def _state_shapes(agent: Agent) -> Any:
    return jax.eval_shape(lambda: agent.init(jax.random.key(0)))


def _require_same_objects(config: Config, source: Checkpoint) -> None:
    folder = folder_of(source)
    for name in traits(config.agent).policy_parts:
        if name in source.config.python_objects and name not in config.python_objects:
            raise InputError(f"{folder} was trained with your own `{name}`. Pass it from Python: {name}=...")
        if name in config.python_objects and name not in source.config.python_objects:
            raise InputError(f"{folder} was not trained with your own `{name}`, so it has no weights for it.")


def _require_same_settings(agent: FineTunes, config: Config, source: Checkpoint, inert: Mapping[str, str]) -> None:
    """Those that the weights fix. A source of another agent is not held to settings that it lacks."""
    trained = values_of(source.config)
    is_same_agent = source.config.agent.name == config.agent.name
    for name, value in values_of(config).items():
        if not name.startswith("agent.") or name in inert or not (is_same_agent or name in trained):
            continue
        if value != trained.get(name) and agent.inherits(name.removeprefix("agent.")):
            raise InputError(
                f"{name} is {_as_typed(value)}, but {folder_of(source)} was trained with "
                f"{_as_typed(trained.get(name))}. {_remedy(source)}"
            )


def _require_same_networks(agent: FineTunes, fresh: Any, inherited: Any, source: Checkpoint) -> None:
    """`fresh` has the shapes of a new state, which starting from `inherited` must not change."""
    wanted = _array_types(fresh)
    given = _array_types(jax.eval_shape(agent.start_from, fresh, inherited))
    for name in wanted | given:
        if wanted.get(name) != given.get(name):
            here = wanted.get(name, "absent")
            there = given.get(name, "absent or of another size")
            raise InputError(f"The networks differ: {name} is {here} here, but {there} in {folder_of(source)}.")


def _array_types(tree: Any) -> dict[str, str]:
    return {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in named_leaves(tree).items()}


def _source_seeds(config: Config, source: Checkpoint) -> list[int]:
    """For each new seed, the source's seed that it starts from."""
    trained = source.config.seed_values
    if config.init_seed is not None:
        seeds = [config.init_seed] * config.seeds
    elif len(trained) == 1:
        seeds = [trained[0]] * config.seeds
    else:
        seeds = list(config.seed_values)
    missing = [seed for seed in seeds if seed not in trained]
    if missing:
        has = f"seeds {trained[0]} to {trained[-1]}" if len(trained) > 1 else f"only seed {trained[0]}"
        raise InputError(
            f"{folder_of(source)} has {has}, so nothing can start from its seed {missing[0]}. "
            "Give this run the same seeds, or start them all from one of those with --init-seed."
        )
    return seeds


def _as_typed(value: Any) -> str:
    return repr(list(value) if isinstance(value, tuple) else value)


def _remedy(source: Checkpoint) -> str:
    return f"To take its settings, train {shlex.quote(str(folder_of(source) / CONFIG))} in place of a preset."
