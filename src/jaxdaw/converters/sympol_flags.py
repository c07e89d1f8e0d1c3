"""The command line of the SYMPOL project, release 0.1.0."""

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.fields import convert

TREE_RATES = {
    "learning_rate_actor_split_values": "threshold_rate",
    "learning_rate_actor_split_idx_array": "feature_rate",
    "learning_rate_actor_leaf_array": "leaf_rate",
    "learning_rate_actor_weights": "vote_rate",
}
# The flags that describe the run, and those that describe the agent, with the original's defaults.
RUN = {
    "env_id": "CartPole-v1",
    "actor": "sympol",
    "seed": 42,
    "total_steps": 1_000_000,
    "random_trials": 5,
    "eval_freq": 50_000,
    "n_eval_episodes": 5,
    "view_size": 3,
    "render_each_eval": False,
    "use_best_config": False,
    "overwrite_explicit": False,
}
AGENT = {
    "critic": "mlp",
    "depth": 7,
    "n_estimators": 1,
    "temperature": 1.0,
    "num_layers": 2,
    "neurons_per_layer": 256,
    "normEnv": False,
    "n_envs": 8,
    "n_steps": 256,
    "minibatch_size": 128,
    "n_update_epochs": 5,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "clip_coef": 0.1,
    "ent_coef": 0.01,
    "vf_coef": 0.5,
    "max_grad_norm": 0.5,
    "norm_adv": False,
    "learning_rate_actor": 1e-3,
    "learning_rate_critic": 1e-3,
    "learning_rate_actor_log_std": 1e-3,
    **dict.fromkeys(TREE_RATES, 1e-3),
    "adamW": False,
    "SWA": False,
    "reduce_lr": True,
    "dynamic_buffer": False,
    "static_batch": False,
    "accumulate_gradients_every": 1,
}


class Dropped(NamedTuple):
    """A flag that has no setting here."""

    kind: type
    """The type of its value."""
    reason: str


_IGNORED = "the original ignores it"
_NO_SEARCH = "a config describes one run, not a search"
_LOGS = "the run folder holds the logs"
_OUTPUTS = "the run folder holds the pictures and checkpoints"
DROPPED = {
    "clip_vloss": Dropped(bool, _IGNORED),
    "target_kl": Dropped(str, _IGNORED),
    "use_batch_norm": Dropped(bool, _IGNORED),
    "device": Dropped(str, _IGNORED),
    "dropout": Dropped(float, _IGNORED),
    "action_type": Dropped(str, "the action space decides that"),
    "gpu_number": Dropped(int, "choose a GPU with --device"),
    "optimize_config": Dropped(bool, _NO_SEARCH),
    "n_trials": Dropped(int, _NO_SEARCH),
    "track": Dropped(bool, _LOGS),
    "exp_name": Dropped(str, _LOGS),
    "run_name": Dropped(str, _LOGS),
    "render_env": Dropped(bool, _OUTPUTS),
    "checkpoint": Dropped(bool, _OUTPUTS),
    "path": Dropped(str, _OUTPUTS),
}
_CHOICES = {"actor": ("sympol", "mlp", "sdt", "d-sdt", "stateActionDT"), "critic": ("mlp", "sdt", "sympol")}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"SYMPOL's flags: {message}.")


def read_flags(arguments: Sequence[str]) -> dict[str, Any]:
    """The flags that were typed, by their original names."""
    kinds: dict[str, type] = {flag: type(default) for flag, default in (RUN | AGENT).items()}
    kinds |= {flag: dropped.kind for flag, dropped in DROPPED.items()}
    parser = _Parser("jaxdaw convert sympol", allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for flag, kind in kinds.items():
        spellings = [f"--{flag}"]
        if "_" in flag:
            spellings.append(f"--{flag.replace('_', '-')}")
        if kind is bool:
            parser.add_argument(*spellings, dest=flag, action=argparse.BooleanOptionalAction)
        else:
            parser.add_argument(*spellings, dest=flag, choices=_CHOICES.get(flag))
    typed, leftovers = parser.parse_known_args(arguments)
    if leftovers:
        raise unknown("SYMPOL flag", leftovers[0].partition("=")[0], [f"--{flag}" for flag in kinds])
    return {flag: convert(kinds[flag], value, f"--{flag}") for flag, value in vars(typed).items()}
