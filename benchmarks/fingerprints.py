"""Tells whether the code still computes what a stored result was measured with.

A result rests on its settings and on two kinds of fingerprint. That of a combination of agent, memory and actor is what
a tiny seeded training logs. That of an environment is what seeded random play sees. Many results share each, so each is
computed once.

A fingerprint is kept as numbers and compared loosely, where a hash would differ from one CPU to the next. So it sees
another random stream, loss, network or task, but not another rounding or speed.
"""

import dataclasses
import functools
import json
import math
import tempfile
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from safetensors.numpy import load_file

import jaxdaw
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import dotted
from jaxdaw.settings.migrations import CONFIGS
from jaxdaw.settings.sources import build_config

PRESETS = Path(jaxdaw.__file__).parent / "settings/presets"
DISCRETE = "CartPole-v1"
CONTINUOUS = "Pendulum-v1"
# An agent that is not named here, or that has a memory, trains on `DISCRETE` alone. PQN covers the convolutions, and
# SAC the stepping of Gymnasium environments.
TRAINING_ENVS = {
    "pqn": ("gymnax/Breakout-MinAtar",),
    "sac": ("gymnasium/Pendulum-v1",),
    "ppo": (DISCRETE, CONTINUOUS),
    "bc": (DISCRETE, CONTINUOUS),
    "iql": (DISCRETE, CONTINUOUS),
    "distil": (DISCRETE, CONTINUOUS),
    "tree-search": (DISCRETE, CONTINUOUS),
    "pid": (CONTINUOUS,),
}
TRAINING = {"steps": 96, "log_steps": 48, "eval_steps": 96, "eval_episode_steps": 30, "keep_best": False}
# `debug` leaves a search with no teacher, and with episodes too short to tell trees apart.
SEARCH = {
    "steps": 4096,
    "log_steps": 256,
    "eval_steps": 4096,
    "agent": {
        "terms": 2,
        "tolerance": 0.002,
        "stage_ticks": 16,
        "episode_steps": 16,
        "samples": 32,
        "teacher_share": 0.05,
        "teacher": {"rollout_ticks": 8, "epochs": 1, "minibatches": 2},
    },
}
LAW_SEARCH = {**SEARCH, "steps": 8192, "track": ["1=0.0"], "agent": {"stage_ticks": 16, "episode_steps": 15}}
CHECKED_SPLITS = {"kind": "tree", "branch_values": True, "split_kl": 1e-4}

# The presets for named tasks and the workloads keep these, so a change that reaches only the defaults leaves them be.
AS_PUBLISHED = {
    "dqn": PRESETS / "dqn/_task.yaml",
    "recurrent-dqn": PRESETS / "recurrent-dqn/_task.yaml",
    "r2d2": PRESETS / "r2d2/_task.yaml",
    "tandem": PRESETS / "tandem/_task.yaml",
    "sac": PRESETS / "sac/_task.yaml",
    "iql": jaxdaw.IQL(reward_scaling="rms"),
}

Fingerprint = dict[str, float]
Basis = dict[str, Any]
"""The `settings` of each run of a result, and its `fingerprints` by name."""


class Combination(NamedTuple):
    """The kinds of agent, memory and actor that a run uses, and whether it learns from a log."""

    agent: str
    memory: str | None
    actor: str | None
    checked_splits: bool
    """Whether a tree has `CHECKED_SPLITS` in place of its defaults."""
    offline: bool
    as_published: bool
    """Whether a learner with a replay has `AS_PUBLISHED` in place of its defaults."""

    def __str__(self) -> str:
        parts = [self.agent]
        if self.memory is not None:
            parts.append(f"memory {self.memory}")
        if self.actor is not None:
            parts.append(f"actor {self.actor}")
        if self.checked_splits:
            parts.append("checked splits")
        if self.offline:
            parts.append("offline")
        return ", ".join(parts)


class Task(NamedTuple):
    """An environment as a run opens it."""

    env: str
    options: str
    """The options are JSON, so that a task can be hashed."""
    action_masks: bool

    def __str__(self) -> str:
        parts = [self.env, *(f"{name}={value}" for name, value in json.loads(self.options).items())]
        if not self.action_masks:
            parts.append("without masks")
        return " ".join(parts)


def settings_of(config: Config) -> dict[str, Any]:
    """Every setting by its dotted name, as it comes back from a JSON file."""
    settings = {name: value for name, value in dotted(config.as_dict()) if name not in CONFIGS.stamp}
    return json.loads(json.dumps(settings))


def combination_of(config: Config) -> Combination:
    settings = settings_of(config)
    is_typical = settings.get("agent.normalise_rewards") and settings.get("agent.reward_scaling") != "rms"
    return Combination(
        agent=config.agent.name,
        memory=settings.get("agent.memory.kind"),
        actor=settings.get("agent.actor.kind"),
        checked_splits=settings.get("agent.actor.split_kl") is not None,
        offline=config.data is not None,
        as_published=config.agent.name in AS_PUBLISHED and not is_typical,
    )


def rounded(totals: Mapping[str, float]) -> Fingerprint:
    return {name: float(f"{total:.6g}") for name, total in totals.items()}


def tiny_config(combination: Combination, env: str) -> Config:
    """The agent's defaults, shrunk as `debug` shrinks them, but compiled."""
    agent = {"name": combination.agent}
    if combination.memory is not None:
        agent["memory"] = combination.memory
    if combination.actor is not None:
        agent["actor"] = combination.actor
    if combination.checked_splits:
        agent["actor"] = CHECKED_SPLITS
    base = Config()
    if combination.as_published:
        base = Config(agent=build_config(AS_PUBLISHED[combination.agent]).agent)
    config = build_config(base, {"agent": agent, "env": env})
    config = build_config(config, {"debug": True, **TRAINING})
    if combination.agent == "tree-search":
        config = build_config(config, SEARCH)
    if combination.agent == "pid":
        config = build_config(config, LAW_SEARCH)
    return dataclasses.replace(config, debug=False, chosen={})


def training_totals(combination: Combination, env: str, folder: Path) -> Counter:
    """The total of each column of a tiny run's logs, and of its final weights, whatever those are called."""
    options = {}
    if combination.offline:
        log = folder / "log.csv"
        jaxdaw.baseline("random", env, out=folder / "random", episodes=1).evaluate(5, episode_steps=20, trace=log)
        options = {"data": log, "estimate_updates": 10}
    run = jaxdaw.train(tiny_config(combination, env), out=folder / "run", **options)
    if not run.summary["updates"]:
        raise ValueError(f"{combination} made no update on {env}, so it has no fingerprint.")

    totals = Counter(evaluation_return=run.summary["eval_return"][0])
    for row in run.metrics():
        for name, value in row.items():
            if name not in ("step", "seed") and isinstance(value, int | float) and math.isfinite(value):
                totals[name] += value
    for array in load_file(run.path / "checkpoint" / str(run.steps) / "policies.safetensors").values():
        if array.dtype.kind == "f":
            sizes = np.abs(array)
            # A tree's unused thresholds are the largest float, which would swamp the rest.
            totals["weights"] += sizes[sizes < 1e30].sum(dtype=float)
    return totals


@functools.cache
def combination_fingerprint(combination: Combination) -> Fingerprint:
    envs = (DISCRETE,)
    if combination.memory in (None, "none"):
        envs = TRAINING_ENVS.get(combination.agent, envs)
    totals = {}
    for env in envs:
        with tempfile.TemporaryDirectory() as folder:
            found = training_totals(combination, env, Path(folder))
        totals |= {f"{name} on {env}": total for name, total in found.items()}
    return rounded(totals)


@functools.cache
def task_fingerprint(task: Task) -> Fingerprint:
    """The totals of what random play sees in two episodes. Each number is weighted by its place, so order counts."""
    opening = {"env": task.env, "env_options": json.loads(task.options), "action_masks": task.action_masks}
    totals = Counter()
    with tempfile.TemporaryDirectory() as folder:
        random = jaxdaw.baseline("random", out=Path(folder, "random"), episodes=1, episode_steps=1, **opening).policy()

        def play_and_count(observation: Any, reward: float, action_mask: Any = None) -> Any:
            numbers = np.concatenate([np.ravel(part) for part in jax.tree.leaves(observation)], dtype=float)
            weighted = numbers * np.linspace(1, 2, len(numbers))
            totals["steps"] += 1
            totals["positive observations"] += weighted[weighted > 0].sum()
            totals["negative observations"] += weighted[weighted < 0].sum()
            totals["reward sizes"] += abs(float(reward))
            if action_mask is not None:
                totals["allowed actions"] += np.count_nonzero(action_mask)
            return random(observation, action_mask=action_mask)

        run = jaxdaw.baseline(play_and_count, out=Path(folder, "counted"), episodes=2, episode_steps=200, **opening)
        totals["return"] = run.summary["eval_return"][0]
    return rounded(totals)


def fingerprints_of(configs: Sequence[Config]) -> dict[str, Fingerprint]:
    """The fingerprint of each combination and each environment among the configs, by its name."""
    found = {}
    with warnings.catch_warnings(action="ignore"):
        for config in configs:
            combination = combination_of(config)
            found[str(combination)] = combination_fingerprint(combination)
            if config.env is not None:
                task = Task(config.env, json.dumps(config.env_options, sort_keys=True), config.action_masks)
                found[str(task)] = task_fingerprint(task)
    return found


def basis_of(configs: Sequence[Config]) -> Basis:
    return {"settings": [settings_of(config) for config in configs], "fingerprints": fingerprints_of(configs)}


def changed_setting(stored: Basis, configs: Sequence[Config]) -> str | None:
    """The first setting that differs. One that was added since does not count, as its default changes nothing."""
    if len(stored["settings"]) != len(configs):
        return "the number of runs"
    for old, config in zip(stored["settings"], configs, strict=True):
        new = settings_of(config)
        # A choice that has since become a group is now that group's kind.
        new = {name.removesuffix(".kind"): value for name, value in new.items()} | new
        # `task_clips` only lists the names of other settings, whose values are compared.
        for name in filter(lambda name: name != "task_clips", old):
            if name not in new or new[name] != old[name]:
                return name
    return None


def changed_fingerprint(stored: Basis, configs: Sequence[Config]) -> str | None:
    """The first total that differs. A metric that was added since does not count."""
    for subject, new in fingerprints_of(configs).items():
        if subject not in stored["fingerprints"]:
            return f"the fingerprint of {subject}"
        for name, old in stored["fingerprints"][subject].items():
            if not math.isclose(old, new.get(name, math.nan), rel_tol=1e-3, abs_tol=1e-5):
                return f"the fingerprint of {subject} ({name})"
    return None
