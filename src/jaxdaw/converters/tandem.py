"""Tandem DQN's flags as a config. Its periods count emulator frames, and ours count steps or updates."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxdaw.converters.tandem_flags import DEFAULTS, read_flags
from jaxdaw.errors import InputError
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

_QUANTILES = 201
_STICKY = 0.25
_TIED_AT_MOST = 4
_OPTIMISERS = {
    "rmsprop": {"kind": "centred_rmsprop", "learning_rate": 2.5e-4, "epsilon": 0.01 / 32**2, "square_decay": 0.95},
    "adam": {"kind": "adam", "learning_rate": 5e-5, "epsilon": 0.01 / 32, "square_decay": 0.999},
}
_DROPPED = {
    "compress_state": "replay always stores each frame once",
    "results_csv_path": "results.csv goes in the run folder, which --out names",
}
_PERIODS = ("max_frames_per_episode", "num_train_frames", "learn_period", "target_network_update_period")


def from_tandem(arguments: Sequence[str]) -> tuple[Config, list[str]]:
    typed = read_flags(arguments)
    flags = DEFAULTS | typed
    notices = [f"--{flag} is left out: {reason}." for flag, reason in _DROPPED.items() if flag in typed]
    for flag in (*_PERIODS, "num_action_repeats", "num_iterations", "num_eval_frames"):
        if flags[flag] < 1:
            raise InputError(f"--{flag} is {flags[flag]}, but must be at least 1.")
    if flags["tied_layers"] > _TIED_AT_MOST:
        raise InputError(f"--tied_layers is {flags['tied_layers']}, but must be at most {_TIED_AT_MOST}.")
    repeat = flags["num_action_repeats"]

    def counted(flag: str, frames: int, unit: str) -> int:
        """A flag's frames as a whole number of units, each of which is `frames` long."""
        count = max(round(flags[flag] / frames), 1)
        if count * frames != flags[flag]:
            notices.append(f"--{flag} becomes {count:,} {unit}, which is {count * frames:,} frames.")
        return count

    iteration_steps = counted("num_train_frames", repeat, "steps")
    episode_steps = counted("max_frames_per_episode", repeat, "steps")
    evaluation_steps = counted("num_eval_frames", repeat, "steps")
    update_steps = counted("learn_period", repeat, "steps")
    environment = {
        "sticky": _STICKY if flags["use_sticky_actions"] else 0.0,
        "height": flags["environment_height"],
        "width": flags["environment_width"],
        "repeat": repeat,
        "stack": flags["num_stacked_frames"],
        "max_steps": episode_steps,
    }
    agent = {
        "gamma": flags["additional_discount"],
        "rewards.clip": None if flags["max_abs_reward"] == 0 else flags["max_abs_reward"],
        "batch_size": flags["batch_size"],
        "update_ticks": update_steps,
        "prefill_steps": round(flags["min_replay_capacity_fraction"] * flags["replay_capacity"]),
        "target_updates": counted("target_network_update_period", update_steps * repeat, "updates"),
        "capacity": flags["replay_capacity"],
        "episode_steps": episode_steps,
        "epsilon_start": flags["exploration_epsilon_begin_value"],
        "epsilon_end": flags["exploration_epsilon_end_value"],
        "epsilon_share": flags["exploration_epsilon_decay_frame_fraction"],
        "eval_epsilon": flags["eval_exploration_epsilon"],
        "fork.day_steps": iteration_steps,
        "tied_layers": flags["tied_layers"],
        "active": _learner(flags, "active"),
        "passive": _learner(flags, "passive"),
    }
    changes = {
        "env": f"atari/{flags['environment_name']}",
        "env_options": environment,
        "seed": flags["seed"],
        "steps": iteration_steps * flags["num_iterations"],
        "eval_steps": iteration_steps,
        "log_steps": iteration_steps // 10 if iteration_steps % 10 == 0 else iteration_steps,
        "eval_least_steps": evaluation_steps,
        "eval_episode_steps": min(episode_steps, evaluation_steps),
        "agent": agent,
    }
    return build_config("tandem/pong-paper", changes), notices


def _learner(flags: Mapping[str, Any], role: str) -> dict[str, Any]:
    loss = flags[f"loss_{role}"]
    network = flags[f"network_{role}"]
    if (loss == "qr") != (network == "qr"):
        raise InputError(f"--loss_{role} is {loss} and --network_{role} is {network}, but qr needs both or neither.")
    return {
        "loss": loss,
        # The original clips each sample's share of the gradient, so its threshold moves with the batch size.
        "error_clip": flags["batch_size"] / 32 if loss.startswith("double_q") else None,
        "quantiles": _QUANTILES if network == "qr" else None,
        "network.shared_bias": network != "qr",
        "optimiser": _OPTIMISERS[flags[f"optimizer_{role}"]],
    }
