"""Reads the experiment files of Memoroids (Morad et al. 2024). Their episodes become steps."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.fields import convert, dotted
from jaxdaw.settings.popgym import LEVELS, OTHER_LONGEST, TASKS

_NEVER_READ = (
    "collect.propagate_state",
    "eval.collect.propagate_state",
    "eval.collect.env",
    "eval.collect.popgym_env",
    "buffer.contiguous",
    "buffer.swap_iters",
    "model.ensemble_subset",
    "train.lr",
)
# jaxdaw finds these out for itself, or has no use for them: it plays whole, greedy episodes to evaluate.
_NEEDLESS = ("model.atari_cnn", "model.num_channels", "eval.collect.random_epochs", "eval.collect.segment_length")
_EVALUATION = ("eps_start", "eps_end", "forced_truncation", "forced_termination")
_FFM = {"trace_size": "traces", "context_size": "contexts"}
_ATTENTION = {"key_size": "keys", "value_size": "values"}
# For each of Memoroids' models, jaxdaw's kind of memory and jaxdaw's names for its sizes.
_MODELS = {
    "FFM": ("ffm", _FFM | {"output_size": "outputs"}),
    "SFFM": ("sffm", _FFM),
    "NSFFM": ("nsffm", _FFM | {"num_blocks": "layers"}),
    "LinearAttention": ("linear-attention", _ATTENTION),
    "StackedLinearAttention": ("stacked-linear-attention", _ATTENTION | {"n_layers": "layers"}),
    "StackedLRU": ("lru", {"d_hidden": "size", "n_layers": "layers"}),
    "StackedS5": ("s5", {"ssm_size": "size", "blocks": "blocks", "n_layers": "layers"}),
}
_MEMORY_KEYS = {"input_size", "d_model", "dropout"}.union(*(sizes for _, sizes in _MODELS.values()))
# The steps that an episode counts for, in Atari and where nothing says how long it is.
_ATARI_STEPS = 27_000
_UNKNOWN_STEPS = 1000
_REQUIRED: Any = object()


def is_memoroids(values: Mapping[str, Any]) -> bool:
    return "collect" in values or {"train", "model"} <= values.keys()


class _File:
    """An experiment file that hands out each key once, so that those left over can be named."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.left = dict(dotted(values, whole="env_kwargs"))
        self.asked: list[str] = []

    def take(self, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
        self.asked.append(key)
        value = self.left.pop(key, None)
        if value is None and default is _REQUIRED:
            raise InputError(f"This Memoroids file has no {key}. Add it.")
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        return default if value is None else convert(kind, value, key)

    def count(self, key: str, default: Any = _REQUIRED, least: int = 1) -> Any:
        value = self.take(key, int, default)
        if value is not None and value < least:
            raise InputError(f"{key} is {value}, but must be at least {least}.")
        return value

    def unless_zero(self, key: str, default: Any = _REQUIRED) -> float | None:
        """A rate that Memoroids turns off with 0, and jaxdaw with `None`."""
        value = self.take(key, float, default)
        return None if value == 0 else value


class _Environment(NamedTuple):
    """The environment that a file names, in jaxdaw's terms."""

    id: str
    options: dict[str, Any]
    episode_steps: int
    """The steps that each of the file's episodes counts for."""
    limit_option: str = "max_episode_steps"
    """The option that cuts an episode short."""
    has_fixed_length: bool = False


def from_memoroids(values: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The equivalent config's values, and notices about what does not carry over."""
    file = _File(values)
    env = _environment(file)
    epoch_steps = file.count("collect.ratio") * env.episode_steps
    agent = _agent(file, env, epoch_steps)
    config = {
        "env": env.id,
        "env_options": env.options,
        "seed": file.take("seed", int, 0),
        "steps": agent["prefill_steps"] + file.count("collect.epochs") * epoch_steps,
        "eval_steps": file.count("eval.interval") * epoch_steps,
        "eval_episodes": file.count("eval.episodes"),
        "agent": agent,
    }
    notices = []
    if not env.has_fixed_length:
        notices.append(
            f"Episodes of {env.id} vary in length, so each of the file's episodes counts as "
            f"{env.episode_steps:,} steps."
        )
    unread = [key for key in file.left if key in _NEVER_READ or key.startswith("model.memory.")]
    if unread:
        notices.append(f"Memoroids never reads {', '.join(unread)}, so jaxdaw ignores them too.")
    ignored = [key for key in _EVALUATION if file.take(f"eval.collect.{key}", float, 0)]
    if ignored:
        notices.append(f"Evaluation is greedy, in the same task, so eval.collect's {', '.join(ignored)} are ignored.")
    strangers = file.left.keys() - {*unread, *_NEEDLESS}
    if strangers:
        raise unknown("Memoroids key", min(strangers), [*file.asked, *_NEVER_READ, *_NEEDLESS])
    return config, notices


def _agent(file: _File, env: _Environment, epoch_steps: int) -> dict[str, Any]:
    segment_steps = file.count("collect.segment_length", None)
    # With segments, Memoroids counts its batches and its buffer in segments, and otherwise in steps.
    unit_steps = 1 if segment_steps is None else segment_steps
    random_steps = file.count("collect.random_epochs", least=0) * env.episode_steps
    rate = file.take("train.lr_start", float)
    is_popgym = env.id.startswith("popgym")
    return {
        "name": "recurrent-dqn",
        "envs": 1,
        "segment_steps": segment_steps,
        "batch_steps": file.count("train.batch_size") * unit_steps,
        "capacity": file.count("buffer.size") * unit_steps,
        "gamma": file.take("train.gamma", float),
        "n_step": 1,
        "loss": "huber",
        "update_ticks": epoch_steps,
        "minibatches": file.count("train.train_ratio"),
        "prefill_steps": random_steps,
        "target_blend": 1 / file.count("train.target_delay"),
        "rate_warmup_updates": file.count("train.warmup_epochs", least=0),
        "epsilon_start": file.take("collect.eps_start", float),
        "epsilon_end": file.take("collect.eps_end", float),
        "epsilon_share": 1,
        "normalise_observations": False,
        "normalise_rewards": False,
        "inputs": {
            "previous_action": file.take("collect.env_prev_action", bool, False) and is_popgym,
            "first_marker": is_popgym,
        },
        "optimiser": {
            "learning_rate": rate,
            "final_rate_share": file.take("train.lr_end", float) / rate if rate else 1,
            "curve": "cosine",
            "max_gradient_norm": file.take("train.gradient_scale", float),
            "epsilon": file.take("train.adam_eps", float),
            "weight_decay": file.unless_zero("train.weight_decay"),
        },
        **_model(file),
    }


def _environment(file: _File) -> _Environment:
    name = file.take("collect.env", str)
    options = dict(file.take("collect.env_kwargs", dict, {}))
    is_popgym = file.take("collect.popgym_env", bool, False)
    is_memory_gym = file.take("collect.memorygym_env", bool, False)
    is_atari = file.take("collect.atari_env", bool, False)
    if file.count("collect.forced_termination", None):
        raise InputError("collect.forced_termination is not supported. Use forced_truncation, which bootstraps.")
    limit = file.count("collect.forced_truncation", None)

    if is_popgym:
        env = _popgym_environment(name, options, is_cut_short=limit is not None)
    elif is_atari:
        game = re.sub(r"^(ale_py:)?(ALE/)?|(NoFrameskip|Deterministic)?-v\d+$", "", name)
        defaults = {"stack": 1, "sticky": 0.0 if name.endswith("-v4") else 0.25}
        env = _Environment(f"atari/{game}", defaults | options, _ATARI_STEPS, limit_option="max_steps")
    else:
        env_id = ":".join(name.rsplit(".", 1)) if is_memory_gym else f"gymnasium/{name}"
        env = _Environment(env_id, options, _UNKNOWN_STEPS if limit is None else limit)
    if limit is None:
        return env
    return env._replace(options=env.options | {env.limit_option: limit}, episode_steps=min(env.episode_steps, limit))


def _popgym_environment(name: str, options: dict[str, Any], *, is_cut_short: bool) -> _Environment:
    found = re.fullmatch(f"(.*?)({'|'.join(LEVELS)})?", name.rpartition(".")[2])
    assert found is not None
    task, level = found.groups(default=LEVELS[0])
    if task in OTHER_LONGEST:
        return _Environment(f"popgym-{task}{level}-v0", options, OTHER_LONGEST[task][LEVELS.index(level)])
    if task not in TASKS:
        raise unknown("POPGym task", task, TASKS | OTHER_LONGEST)
    defaults = TASKS[task].options_at(level)
    try:
        episode_steps = int(TASKS[task].longest(defaults | options))
    except (TypeError, ValueError, KeyError):
        raise InputError(f"collect.env_kwargs is {options}, which {task} does not accept.") from None
    own_limits = [key for key in defaults if key.endswith("episode_length")]
    if is_cut_short and own_limits:
        raise InputError(f"{task}'s rewards follow its length. Set env_kwargs.{own_limits[0]}, not forced_truncation.")
    return _Environment(
        f"popgym/{task}{level}",
        options,
        episode_steps,
        limit_option="max_steps",
        has_fixed_length="CartPole" not in task and task != "MineSweeper",
    )


def _model(file: _File) -> dict[str, Any]:
    """The settings of the memory, and of the network around it."""
    name = file.take("model.memory_name", str)
    width = file.count("model.mlp_size")
    memory = _memory(file, name)
    input_keys = ["model.memory.input_size"]
    if memory["kind"] in ("lru", "s5"):
        input_keys.append("model.memory.d_model")
    for key in input_keys:
        size = file.count(key)
        if size != width:
            raise InputError(f"{key} is {size}, but must equal model.mlp_size = {width}.")
    outputs = memory["keys"] * memory["values"] if "keys" in memory else memory.get("outputs", width)
    size = file.count("model.recurrent_size")
    if size != outputs:
        raise InputError(f"model.recurrent_size is {size}, but this {name} gives {outputs} outputs. Make them equal.")
    network = {
        "width": width,
        "head_layers": 2,
        "ensemble": file.count("model.ensemble_size", 1),
        "dropout": file.unless_zero("model.dropout", 0),
    }
    return {"memory": memory, "network": network}


def _memory(file: _File, name: str) -> dict[str, Any]:
    if name not in _MODELS:
        raise unknown("model.memory_name", name, _MODELS)
    kind, sizes = _MODELS[name]
    # Published files keep the sizes of other models, which are never read. Any other key is a slip.
    keys = [key.removeprefix("model.memory.") for key in file.left if key.startswith("model.memory.")]
    for key in keys:
        if key not in _MEMORY_KEYS:
            raise unknown("key of model.memory", key, sorted(_MEMORY_KEYS))
    memory: dict[str, Any] = {"kind": kind}
    for theirs, ours in sizes.items():
        memory[ours] = file.count(f"model.memory.{theirs}")
    if name in ("SFFM", "NSFFM"):
        memory["dropout"] = file.unless_zero("model.memory.dropout", 0)
    if kind == "lru":
        memory["min_radius"] = 0
    return memory
