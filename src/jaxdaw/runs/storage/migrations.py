"""Opens older checkpoints. Each migration is a pure function of the manifest, which then says how to read the arrays.

What is written here describes files on users' disks, so it must not follow later changes of the code.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxdaw.core.packing import Arrays
from jaxdaw.settings.migrations import Formats

_PPO_METRICS = "loss policy_loss value_loss entropy approx_kl clip_fraction"
_SEQUENCE_METRICS = (
    "loss q_value q_mean target_mean bootstrap_mean td_error error_min error_max gradient_norm batch_steps"
)
_ACTIVATIONS = "embedded_mean embedded_std remembered_mean remembered_std"
_METRICS_1 = {
    "dqn": "loss q_value epsilon",
    "ppo": _PPO_METRICS,
    "distil": _PPO_METRICS,
    "recurrent-dqn": _SEQUENCE_METRICS + " {activations}",
    "r2d2": _SEQUENCE_METRICS + " {activations} staleness_first staleness_last",
    "tandem": "loss loss_active loss_passive frac_diff_argmax mc_error_active mc_error_passive mc_error_abs_active "
    "mc_error_abs_passive",
}
# Format 1 recorded no layouts. Wherever two of these fields were packed side by side, they came in this order.
_FIELD_ORDER_1 = """
    row newest before inputs percept action after terminated truncated log_prob value advantage
    observation action_mask reward first actor critic
    model log_std reader embed memory head encoder mlp images frequencies inner layer heads blocks last projection
    layers dense weight gain bias traces dynamics keys_and_queries values write read bypass skip through norm gate gates
    dropout_rate fading turning log_fading log_turning log_gain real imaginary log_step from_input from_output
    wiring feature_logits thresholds biases leaves votes visible temperature
"""
_RENAMES_OF_RUNS_1 = [(r"^tally\.lessons$", "tally.rounds"), (r"^tally\.", "metrics.")]
_RENAMES_OF_AGENTS_1 = [
    (r"^(agent(\.teacher|\.student)?)\.assessment\.thread\.", r"\1.learner_carry."),
    (r"^(agent(\.teacher|\.student)?)\.assessment\.", r"\1."),
    (r"^agent\.recall\.", "agent.actor_carry."),
    (r"^(agent\.((teacher\.|student\.)?learner|pair\.\w+|groundhog\.morning)\.\w*optimiser)\b", r"\1.inner"),
]


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    config, agent = manifest["config"], manifest["config"]["agent"]
    # It left out every name that merely began with one of these.
    left_out = [] if config["checkpoint_replay"] else ["agent.replay*", "envs", "percept"]
    manifest = manifest | {"layouts": {}, "left_out": left_out, "renames": _RENAMES_OF_RUNS_1}
    manifest |= {"spaces": manifest["spaces"] | {"rules": 1}, "zeros": ["metrics.largest_reward"]}
    # It stored a Dict's feature names as they were listed, and not in the order of the flattened observation.
    manifest |= {"names_as_listed": True}
    if agent["name"] not in _METRICS_1:
        return manifest
    activations = _ACTIVATIONS * agent.get("diagnostics", {}).get("activations", False)
    return manifest | {
        "layouts": {"metrics": _METRICS_1[agent["name"]].format(activations=activations).split()},
        "field_order": _FIELD_ORDER_1.split(),
        "renames": _RENAMES_OF_RUNS_1 + _RENAMES_OF_AGENTS_1,
    }


CHECKPOINT_FORMATS = Formats((_from_format_1,))


def renamed(arrays: Arrays, manifest: Mapping[str, Any]) -> Arrays:
    """One seed's state under today's names, with zeros for the counts that it lacks."""
    for old, new in manifest.get("renames", ()):
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    return arrays | {name: np.zeros((), np.float32) for name in manifest.get("zeros", ())}


def stored_layout(manifest: Mapping[str, Any], node: str, fields: Sequence[str]) -> Sequence[str]:
    """The order in which the pytree at the path `node`, which now has `fields`, was packed."""
    ranks = {name: rank for rank, name in enumerate(manifest.get("field_order", ()))}

    def place(field: str) -> list[int]:
        """Inside a user's module or memory state, names are not ours, and keep their order."""
        found = []
        for part in field.split("."):
            if not part.isdecimal() and part not in ranks:
                break
            found.append(int(part) if part.isdecimal() else ranks[part])
            if part in ("actor", "critic"):
                break
        return found

    if node in manifest["layouts"]:
        return manifest["layouts"][node]
    return sorted(fields, key=place) if ranks and ".states." not in node else fields
