"""Tandem DQN's flags as a config. Its periods count emulator frames, and ours count steps or updates."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxdaw.converters.tandem_flags import DEFAULTS, read_flags
from jaxdaw.errors import InputError
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

_QUANTILES, _STICKY, _TIED_AT_MOST = 201, 0.25, 4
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
        count = max(round(flags[flag] / frames), 1)
        if count * frames != flags[flag]:
            notices.append(f"--{flag} becomes {count:,} {unit}, which is {count * frames:,} frames.")
        return count

    iteration, episode, budget, update = (
        counted(flag, repeat, "steps")
        for flag in ("num_train_frames", "max_frames_per_episode", "num_eval_frames", "learn_period")
    )
    environment = {
        "sticky": _STICKY * flags["use_sticky_actions"],
        "height": flags["environment_height"],
        "width": flags["environment_width"],
        "repeat": repeat,
        "stack": flags["num_stacked_frames"],
        "max_steps": episode,
    }
    agent = {
        "gamma": flags["additional_discount"],
        "rewards.clip": flags["max_abs_reward"] or None,
        "batch_size": flags["batch_size"],
        "update_ticks": update,
        "prefill_steps": round(flags["min_replay_capacity_fraction"] * flags["replay_capacity"]),
        "target_updates": counted("target_network_update_period", update * repeat, "updates"),
        "capacity": flags["replay_capacity"],
        "episode_steps": episode,
        "epsilon_start": flags["exploration_epsilon_begin_value"],
        "epsilon_end": flags["exploration_epsilon_end_value"],
        "epsilon_share": flags["exploration_epsilon_decay_frame_fraction"],
        "eval_epsilon": flags["eval_exploration_epsilon"],
        "fork.day_steps": iteration,
        "tied_layers": flags["tied_layers"],
        **{role: _learner(flags, role) for role in ("active", "passive")},
    }
    changes = {
        "env": f"atari/{flags['environment_name']}",
        "env_options": environment,
        "seed": flags["seed"],
        "steps": iteration * flags["num_iterations"],
        "eval_steps": iteration,
        "log_steps": iteration // 10 if iteration % 10 == 0 else iteration,
        "eval_least_steps": budget,
        "eval_episode_steps": min(episode, budget),
        "agent": agent,
    }
    return build_config("tandem/pong-paper", changes), notices


def _learner(flags: Mapping[str, Any], role: str) -> dict[str, Any]:
    loss, network = flags[f"loss_{role}"], flags[f"network_{role}"]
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
