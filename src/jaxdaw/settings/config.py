"""Everything that defines a run."""

import dataclasses
import numbers
import re
from collections.abc import Mapping
from typing import Any, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.agents import traits
from jaxdaw.settings.baseline import Baseline
from jaxdaw.settings.columns import Columns
from jaxdaw.settings.episodes import LONGEST_EPISODE
from jaxdaw.settings.fields import INT32_MAX, Formula, plain, setting, settings_class
from jaxdaw.settings.limits import parse_limit
from jaxdaw.settings.migrations import CONFIGS
from jaxdaw.settings.onnx_reading import OnnxReading
from jaxdaw.settings.scenarios import AS_GIVEN, Scenario, read_scenarios

MAX_SEED = 2**32 - 1


@settings_class
class Config:
    """An agent's settings, an environment and a budget. All step counts are for one seed."""

    agent: Any = setting(None, "The agent's settings.")
    env: str | None = setting(None, "The environment's id. `jaxdaw list` shows the kinds.")
    env_options: Mapping[str, Any] = setting({}, "Keyword arguments for the environment.")
    scenarios: Any = setting(None, "A YAML file of named options and ranges. Each episode draws one of them.")
    against: str | None = setting(
        None, "A run, such as a baseline. Training seeks the worst scenario's margin over it."
    )
    rebalance_steps: int | None = setting(
        None, "Steps between shifts towards the scenarios of low margin. Unset gives 20 in a run.", at_least=1
    )
    track: tuple[str, ...] = setting(
        (), "MEASURED=WANTED pairs of names, places or a constant. The policy sees each error, its change and its sum."
    )
    sum_limit: float = setting(
        50.0, "A tracked sum is clamped to this many times the largest error of its episode so far.", at_least=1
    )
    lags: int = setting(0, "The policy also sees this many earlier observations and actions.", at_least=0, at_most=1000)
    rate_limit: tuple[float, ...] = setting(
        (), "The most that a continuous action may change in a step, in its own units: one for all, or each.", above=0
    )
    limits: tuple[Formula, ...] = setting(
        (), "What each episode must keep to, such as 'temp <= 80' at every step or 'sum(wear) <= 30' in all."
    )
    data: str | None = setting(None, "A log to learn from offline: FILE.csv, FILE.parquet, PLANT.yaml or a Minari id.")
    columns: Columns = setting(Columns(), "What a table's columns are called.")
    data_actions: Literal["auto", "discrete", "continuous"] = setting(
        "auto", "With no env, what a table's actions are. auto is discrete if they take only a few values."
    )
    data_ends: Literal["auto", "terminated", "truncated", "shorter"] = setting(
        "auto", "How episodes end in a table that does not say. shorter terminates all but the longest."
    )
    held_out_share: float = setting(0.2, "Share of the log's episodes kept to judge the policy.", at_least=0, below=1)
    estimate_updates: int = setting(15_000, "Updates of fitted Q evaluation, in `eval`.", at_least=0, at_most=10**9)
    teacher: str | None = setting(
        None, "What a tree or law imitates: a run, DIR:POLICY, FILE.onnx, module:function, or a simulator's rule."
    )
    fallback: str | None = setting(
        None, "What acts outside the range that the policy was trained on: module:rule, a run or FILE.onnx."
    )
    onnx: OnnxReading = setting(OnnxReading(), "How the output of an ONNX teacher, fallback or baseline is read.")
    init_from: str | None = setting(None, "Fine-tune: start from the weights and statistics of DIR or DIR:last.")
    init_seed: int | None = setting(
        None,
        "The seed of init_from that every seed starts from. Unset, seed 3 starts from its seed 3, and so on.",
        at_least=0,
    )
    steps: int = setting(100_000, "Environment steps for each seed, over all parallel copies.", at_least=1)
    schedule_steps: int | None = setting(None, "Steps that schedules span. Extending a run sets it.", at_least=1)
    seed: int = setting(0, "The first seed.", at_least=0, at_most=MAX_SEED)
    seeds: int = setting(1, "How many consecutive seeds to train.", at_least=1)
    log_steps: int | None = setting(None, "Steps between log rows. Unset gives 100 in a run.", at_least=1)
    eval_steps: int | None = setting(None, "Steps between evaluations. Unset gives 10 in a run.", at_least=1)
    eval_episodes: int = setting(20, "Episodes in an evaluation.", at_least=1, at_most=10**6)
    eval_episode_steps: int = setting(
        LONGEST_EPISODE,
        "The longest evaluation episode. At the default, those that never end are scored on 30,000 steps.",
        at_least=1,
        at_most=INT32_MAX,
    )
    eval_least_steps: int = setting(0, "An evaluation plays more episodes until it has made these steps.", at_least=0)
    eval_greedy: bool = setting(True, "Evaluate greedily. Off keeps the policy's own randomness.")
    keep_best: bool = setting(True, "At each evaluation, play fixed validation episodes too, and keep the best policy.")
    main_policy: Literal["winner", "last"] = setting(
        "winner", "Which policy a finished run calls main: the winner of a play-off with the best one, or the last."
    )
    stop_at_return: float | None = setting(None, "End once every seed has been shown to reach this mean return.")
    checkpoint_replay: bool = setting(True, "Save replay in checkpoints. Without it, a resumed run fills it anew.")
    checkpoint_seconds: float = setting(60.0, "Seconds between checkpoints.", at_least=0)
    device: str = setting("auto", "cpu, gpu, or chosen ones such as gpu:0,1. auto takes a GPU unless the run is small.")
    env_workers: int | None = setting(
        None, "Subprocesses that step a Gymnasium environment. Unset, a slow one gets some.", at_least=0, at_most=1024
    )
    env_info: tuple[str, ...] = setting((), "Entries of the environment's info, whose means go in metrics.csv.")
    action_masks: bool = setting(True, "Use the environment's action masks, if it has any.")
    outputs_at_evaluations: bool = setting(False, "Write pictures, such as the tree's, at every evaluation too.")
    tensorboard: bool = setting(False, "Also write TensorBoard events in the run folder.")
    wandb: bool = setting(False, "Also log to Weights & Biases, a run for each seed.")
    wandb_project: str = setting("jaxdaw", "The Weights & Biases project.")
    wandb_name: str | None = setting(None, "The name of its runs, before the seed. Unset takes the run folder's name.")
    wandb_group: str | None = setting(None, "The group of those runs. Unset takes their name.")
    wandb_tags: tuple[str, ...] = setting((), "The tags of those runs.")
    debug: bool = setting(False, "A tiny run, uncompiled, so that prints and breakpoints work.")
    on_host: Mapping[str, Any] = setting({}, "In a file, settings that replace others on a Gymnasium environment.")
    on_track: Mapping[str, Any] = setting({}, "In a file, settings that replace others if a continuous action tracks.")
    on_simulator: Mapping[str, Any] = setting({}, "In a file, settings that replace others in a fitted simulator.")
    task_clips: tuple[str, ...] = setting((), "A preset's settings that go back to their defaults on another task.")
    python_objects: tuple[str, ...] = setting((), "Objects passed from Python, which the run asks for again.")
    chosen: Mapping[str, bool] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    """The settings that differ from their preset or default: true if the user gave them, false if a stored file did."""

    def check(self) -> None:
        # The environment gets its options as they will come back from the disk, so that resuming changes none.
        object.__setattr__(self, "env_options", _storable(self.env_options, "env_options"))
        for text in self.limits:
            parse_limit(text)
        if self.scenarios is not None:
            self._store_scenarios()
        if self.seed + self.seeds - 1 > MAX_SEED:
            raise InputError(f"seed {self.seed} with seeds {self.seeds} passes {MAX_SEED}. Lower either.")
        if not self.checkpoint_replay and traits(self.agent).freezes_replay:
            raise InputError("checkpoint_replay is off, but a fixed replay cannot be filled again. Turn it on.")
        if self.stop_at_return is not None and not self.keep_best:
            raise InputError("stop_at_return reads the validation episodes, but keep_best is off. Turn it on.")
        if self.teacher is not None and self.agent and "teacher" not in traits(self.agent).parts:
            raise InputError(f"teacher is set, but {self.agent.name} takes none. Use tree-search, pid or distil.")
        if self.data is not None and self.agent:
            self._check_for_data()
        if self.has_policy_state and self.is_baseline:
            raise InputError("track, lags and rate_limit are for a trained policy. A rule keeps its own state.")
        if not re.fullmatch(r"auto|(cpu|gpu|tpu)(:\d+(,\d+)*)?", self.device):
            raise InputError(f"device is {self.device!r}, but must be auto, cpu, gpu or such as gpu:0,1.")

    def _store_scenarios(self) -> None:
        """A run holds the scenarios themselves, so that it needs the file no more."""
        scenarios = read_scenarios(self.scenarios)
        if all(each.held_out for each in scenarios.values()):
            raise InputError("Every scenario is held out, which leaves none to train on. Remove a held_out.")
        stored = {name: each.stored for name, each in scenarios.items()}
        object.__setattr__(self, "scenarios", _storable(stored, "scenarios"))

    def _check_for_data(self) -> None:
        own = traits(self.agent)
        if self.rate_limit:
            raise InputError("rate_limit is set, but a policy that learns from a log would never meet the limiter.")
        if self.limits:
            raise InputError(
                "limits is set, but a policy that learns from a log plays no episodes in which to learn them. "
                "Train in an environment, or check them afterwards with `jaxdaw eval --limit`."
            )
        if not own.learns_from_data:
            raise InputError(f"data is set, but {self.agent.name} cannot learn from a log. Use iql, cql, bc or distil.")
        if self.agent.envs != 1 and not own.offline_implementation:
            raise InputError(f"agent.envs is {self.agent.envs}, but a run with a log plays no copies. Set it to 1.")

    def scenarios_to_play(self, *, held_out: bool) -> dict[str, Scenario]:
        """Those that are trained on or those that are held out, each on top of `env_options`."""
        if self.scenarios is None and self.against is None:
            return {}
        scenarios = read_scenarios(self.scenarios or {AS_GIVEN: {}})
        return {name: each.over(self.env_options) for name, each in scenarios.items() if each.held_out == held_out}

    @property
    def seeks_worst_margin(self) -> bool:
        """In a single scenario, the best margin is the best return."""
        return self.against is not None and self.data is None and len(self.scenarios_to_play(held_out=False)) > 1

    @property
    def rebalances(self) -> bool:
        return self.seeks_worst_margin and not traits(self.agent).races

    @property
    def has_env(self) -> bool:
        return self.env is not None or "env" in self.python_objects

    @property
    def has_teacher(self) -> bool:
        return self.teacher is not None or "teacher" in self.python_objects

    @property
    def has_fallback(self) -> bool:
        return self.fallback is not None or "fallback" in self.python_objects

    @property
    def has_policy_state(self) -> bool:
        return bool(self.track or self.lags or self.rate_limit)

    @property
    def inputs(self) -> tuple[str | None, ...]:
        """The settings that may name a file which the run needs again."""
        return self.data, self.teacher

    @property
    def plays_off(self) -> bool:
        return self.keep_best and self.main_policy == "winner"

    @property
    def is_baseline(self) -> bool:
        return isinstance(self.agent, Baseline)

    @property
    def seed_values(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    @property
    def horizon(self) -> int:
        """The steps that schedules span."""
        return self.schedule_steps or self.steps

    def as_dict(self) -> dict[str, Any]:
        values = plain(self)
        agent = {"name": self.agent.name, **values.pop("agent")}
        return {**CONFIGS.stamp, **values, "agent": agent}


def _storable(value: Any, name: str) -> Any:
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _storable(item, f"{name}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(item, name) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise InputError(
        f"{name} is {value!r}, but a run can store only numbers, text, lists and mappings with text keys. "
        "Pass a function that makes the environment instead."
    )
