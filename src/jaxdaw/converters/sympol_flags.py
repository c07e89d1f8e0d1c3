"""The command line of the SYMPOL project, release 0.1.0."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.fields import convert

TREE_RATES = {
    "learning_rate_actor_split_values": "threshold_rate",
    "learning_rate_actor_split_idx_array": "feature_rate",
    "learning_rate_actor_leaf_array": "leaf_rate",
    "learning_rate_actor_weights": "vote_rate",
}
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
# Each flag that has no setting here, with an example of its kind of value, and the reason.
_REASONS = {
    "the original ignores it": dict(clip_vloss=False, target_kl="", use_batch_norm=False, device="", dropout=0.0),  # noqa: C408
    "the action space decides that": {"action_type": ""},
    "choose a GPU with --device": {"gpu_number": 0},
    "a config describes one run, not a search": {"optimize_config": False, "n_trials": 0},
    "the run folder holds the logs": {"track": False, "exp_name": "", "run_name": ""},
    "the run folder holds the pictures and checkpoints": {"render_env": False, "checkpoint": False, "path": ""},
}
DROPPED = {flag: (example, reason) for reason, flags in _REASONS.items() for flag, example in flags.items()}
_CHOICES = {"actor": ("sympol", "mlp", "sdt", "d-sdt", "stateActionDT"), "critic": ("mlp", "sdt", "sympol")}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"SYMPOL's flags: {message}.")


def read_flags(arguments: Sequence[str]) -> dict[str, Any]:
    """The flags that were typed, by their original names."""
    examples = RUN | AGENT | {flag: example for flag, (example, _) in DROPPED.items()}
    parser = _Parser("jaxdaw convert sympol", allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for flag, example in examples.items():
        kind: dict[str, Any] = {"action": argparse.BooleanOptionalAction} if isinstance(example, bool) else {}
        spellings = dict.fromkeys([f"--{flag}", f"--{flag.replace('_', '-')}"])
        parser.add_argument(*spellings, dest=flag, **kind, **({"choices": _CHOICES[flag]} if flag in _CHOICES else {}))
    typed, leftovers = parser.parse_known_args(arguments)
    if leftovers:
        raise unknown("SYMPOL flag", leftovers[0].partition("=")[0], [f"--{flag}" for flag in examples])
    return {flag: convert(type(examples[flag]), value, f"--{flag}") for flag, value in vars(typed).items()}
