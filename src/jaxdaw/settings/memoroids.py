"""Reads the experiment files of Memoroids (Morad et al. 2024). Their episodes become steps."""

import re
from collections.abc import Mapping
from typing import Any

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.fields import convert, dotted
from jaxdaw.settings.popgym import LEVELS, OTHER_LONGEST, TASKS

_NEVER_READ = (
    *("collect.propagate_state", "eval.collect.propagate_state", "eval.collect.env", "eval.collect.popgym_env"),
    *("buffer.contiguous", "buffer.swap_iters", "model.ensemble_subset", "train.lr"),
)
# jaxdaw finds these out for itself, or has no use for them: it plays whole, greedy episodes to evaluate.
_NEEDLESS = ("model.atari_cnn", "model.num_channels", "eval.collect.random_epochs", "eval.collect.segment_length")
_EVALUATION = ("eps_start", "eps_end", "forced_truncation", "forced_termination")
_FFM, _ATTENTION = {"trace_size": "traces", "context_size": "contexts"}, {"key_size": "keys", "value_size": "values"}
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
_ATARI_STEPS, _UNKNOWN_STEPS = 27_000, 1000
_REQUIRED: Any = object()


def is_memoroids(values: Mapping[str, Any]) -> bool:
    return "collect" in values or {"train", "model"} <= values.keys()


class _File:
    """Hands out each key once, so that those left over can be named."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.left, self.asked = dict(dotted(values, whole="env_kwargs")), []

    def take(self, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
        self.asked.append(key)
        value = self.left.pop(key, None)
        if value is None and default is _REQUIRED:
            raise InputError(f"This Memoroids file has no {key}. Add it.")
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        return default if value is None else convert(kind, value, key)

    def count(self, key: str, default: Any = _REQUIRED, least: int = 1) -> Any:
        if (value := self.take(key, int, default)) is not None and value < least:
            raise InputError(f"{key} is {value}, but must be at least {least}.")
        return value


def from_memoroids(values: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The equivalent config's values, and notices about what does not carry over."""
    file = _File(values)
    env, options, length, notices = _environment(file)
    ratio, segment = file.count("collect.ratio"), file.count("collect.segment_length", None)
    random_steps = file.count("collect.random_epochs", least=0) * length
    rate, popgym = file.take("train.lr_start", float), env.startswith("popgym")
    agent = {
        "name": "recurrent-dqn",
        "envs": 1,
        "segment_steps": segment,
        "batch_steps": file.count("train.batch_size") * (segment or 1),
        "capacity": file.count("buffer.size") * (segment or 1),
        "gamma": file.take("train.gamma", float),
        "n_step": 1,
        "update_ticks": ratio * length,
        "minibatches": file.count("train.train_ratio"),
        "prefill_steps": random_steps,
        "target_blend": 1 / file.count("train.target_delay"),
        "rate_warmup_updates": file.count("train.warmup_epochs", least=0),
        "epsilon_start": file.take("collect.eps_start", float),
        "epsilon_end": file.take("collect.eps_end", float),
        "epsilon_share": 1,
        "normalise_observations": False,
        "inputs": {
            "previous_action": file.take("collect.env_prev_action", bool, False) and popgym,
            "first_marker": popgym,
        },
        "optimiser": {
            "learning_rate": rate,
            "final_rate_share": file.take("train.lr_end", float) / rate if rate else 1,
            "curve": "cosine",
            "max_gradient_norm": file.take("train.gradient_scale", float),
            "epsilon": file.take("train.adam_eps", float),
            "weight_decay": file.take("train.weight_decay", float) or None,
        },
        **_model(file),
    }
    config = {
        "env": env,
        "env_options": options,
        "seed": file.take("seed", int, 0),
        "steps": random_steps + file.count("collect.epochs") * ratio * length,
        "eval_steps": file.count("eval.interval") * ratio * length,
        "eval_episodes": file.count("eval.episodes"),
        "agent": agent,
    }
    if unread := [key for key in file.left if key in _NEVER_READ or key.startswith("model.memory.")]:
        notices.append(f"Memoroids never reads {', '.join(unread)}, so jaxdaw ignores them too.")
    if changed := [key for key in _EVALUATION if file.take(f"eval.collect.{key}", float, 0)]:
        notices.append(f"Evaluation is greedy, in the same task, so eval.collect's {', '.join(changed)} are ignored.")
    for key in sorted(file.left.keys() - {*unread, *_NEEDLESS}):
        raise unknown("Memoroids key", key, [*file.asked, *_NEVER_READ, *_NEEDLESS])
    return config, notices


def _environment(file: _File) -> tuple[str, dict[str, Any], int, list[str]]:
    """The id, its options, the steps that an episode counts for, and a notice if that is not always its length."""
    name, options = file.take("collect.env", str), dict(file.take("collect.env_kwargs", dict, {}))
    popgym, memory_gym, atari = (file.take(f"collect.{x}_env", bool, False) for x in ("popgym", "memorygym", "atari"))
    if file.count("collect.forced_termination", None):
        raise InputError("collect.forced_termination is not supported. Use forced_truncation, which bootstraps.")
    cap, limit, fixed = file.count("collect.forced_truncation", None), "max_episode_steps", False
    if popgym:
        found = re.fullmatch(f"(.*?)({'|'.join(LEVELS)})?", name.rpartition(".")[2])
        assert found is not None
        task, level = found[1], found[2] or LEVELS[0]
        if task in TASKS and task not in OTHER_LONGEST:
            env, fixed = f"popgym/{task}{level}", "CartPole" not in task and task != "MineSweeper"
            given = TASKS[task].options_at(level)
            limit = next((key for key in given if key.endswith("episode_length")), "max_steps")
            try:
                length = int(TASKS[task].longest(given | options))
            except (TypeError, ValueError, KeyError):
                raise InputError(f"collect.env_kwargs is {options}, which {task} does not accept.") from None
            if cap and limit != "max_steps":
                raise InputError(f"{task}'s rewards follow its length. Set env_kwargs.{limit}, not forced_truncation.")
        elif task in OTHER_LONGEST:
            env, length = f"popgym-{task}{level}-v0", OTHER_LONGEST[task][LEVELS.index(level)]
        else:
            raise unknown("POPGym task", task, TASKS | OTHER_LONGEST)
    elif atari:
        game = re.sub(r"^(ale_py:)?(ALE/)?|(NoFrameskip|Deterministic)?-v\d+$", "", name)
        env, length, limit = f"atari/{game}", _ATARI_STEPS, "max_steps"
        options = {"stack": 1, "sticky": 0.0 if name.endswith("-v4") else 0.25} | options
    else:
        env, length = ":".join(name.rsplit(".", 1)) if memory_gym else f"gymnasium/{name}", cap or _UNKNOWN_STEPS
    if cap:
        options[limit], length = cap, min(length, cap)
    notice = f"Episodes of {env} vary in length, so each of the file's episodes counts as {length:,} steps."
    return env, options, length, [] if fixed else [notice]


def _model(file: _File) -> dict[str, Any]:
    name, width = file.take("model.memory_name", str), file.count("model.mlp_size")
    if name not in _MODELS:
        raise unknown("model.memory_name", name, _MODELS)
    kind, sizes = _MODELS[name]
    # Published files keep the sizes of other models, which are never read. Any other key is a slip.
    for key in [key.removeprefix("model.memory.") for key in file.left if key.startswith("model.memory.")]:
        if key not in _MEMORY_KEYS:
            raise unknown("key of model.memory", key, sorted(_MEMORY_KEYS))
    memory = {"kind": kind, **{ours: file.count(f"model.memory.{theirs}") for theirs, ours in sizes.items()}}
    if name in ("SFFM", "NSFFM"):
        memory["dropout"] = file.take("model.memory.dropout", float, 0) or None
    if kind == "lru":
        memory["min_radius"] = 0
    for key in ("model.memory.input_size", *["model.memory.d_model"] * (kind in ("lru", "s5"))):
        if (size := file.count(key)) != width:
            raise InputError(f"{key} is {size}, but must equal model.mlp_size = {width}.")
    outputs = memory["keys"] * memory["values"] if "keys" in memory else memory.get("outputs", width)
    if (size := file.count("model.recurrent_size")) != outputs:
        raise InputError(f"model.recurrent_size is {size}, but this {name} gives {outputs} outputs. Make them equal.")
    network = {"width": width, "head_layers": 2, "ensemble": file.count("model.ensemble_size", 1)}
    return {"memory": memory, "network": network | {"dropout": file.take("model.dropout", float, 0) or None}}
