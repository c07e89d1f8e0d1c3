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
_RENAMES_OF_TREE_SEARCH_2 = [
    (r"^agent\.track\.gained$", "agent.rollouts.running_returns"),
    (r"^agent\.track\.", "agent.rollouts."),
    (r"^agent\.outlasted$", "agent.cut_episodes"),
    (r"^agent\.search\.salt$", "agent.search.seed"),
    (r"^agent\.search\.until$", "agent.search.deadlines"),
    (r"^agent\.search\.season$", "agent.search.epoch"),
    (r"^agent\.search\.size$", "agent.search.size_index"),
    (r"^agent\.search\.reviews$", "agent.search.finished_searches"),
    (r"^agent\.search\.race\.heat$", "agent.search.race.cuts_survived"),
    (r"^agent\.search\.champions\.", "agent.search.elites."),
    (r"^agent\.search\.crowned$", "agent.search.has_elite"),
    (r"^agent\.search\.kept\.", "agent.search.policies."),
    (r"^agent\.search\.leader$", "agent.search.leader_return"),
    (r"^agent\.search\.lessons\.0$", "agent.search.labelled.x"),
    (r"^agent\.search\.lessons\.1$", "agent.search.labelled.labels"),
]


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    config = manifest["config"]
    agent = config["agent"]
    manifest = manifest | {
        "layouts": {},
        # Format 1 left out every name that merely began with one of these.
        "left_out": [] if config["checkpoint_replay"] else ["agent.replay*", "envs", "percept"],
        "renames": _RENAMES_OF_RUNS_1,
        "spaces": manifest["spaces"] | {"rules": 1},
        "zeros": ["metrics.largest_reward"],
        # It stored a Dict's feature names as they were listed, and not in the order of the flattened observation.
        "names_as_listed": True,
    }
    if agent["name"] not in _METRICS_1:
        return manifest
    has_activations = agent.get("diagnostics", {}).get("activations", False)
    metrics = _METRICS_1[agent["name"]].format(activations=_ACTIVATIONS if has_activations else "")
    return manifest | {
        "layouts": {"metrics": metrics.split()},
        "field_order": _FIELD_ORDER_1.split(),
        "renames": _RENAMES_OF_RUNS_1 + _RENAMES_OF_AGENTS_1,
    }


def _from_format_2(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 3 has other names for the state of a tree search."""
    if manifest["config"]["agent"]["name"] != "tree-search":
        return manifest
    return manifest | {"renames": [*manifest.get("renames", ()), *_RENAMES_OF_TREE_SEARCH_2]}


CHECKPOINT_FORMATS = Formats((_from_format_1, _from_format_2))


def renamed(arrays: Arrays, manifest: Mapping[str, Any]) -> Arrays:
    """Gives one seed's state under today's names, with zeros for the counts that it lacks."""
    for old, new in manifest.get("renames", ()):
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    return arrays | {name: np.zeros((), np.float32) for name in manifest.get("zeros", ())}


def stored_layout(manifest: Mapping[str, Any], node: str, fields: Sequence[str]) -> Sequence[str]:
    """Gives the order in which the pytree at the path `node`, which has `fields` today, was packed."""
    if node in manifest["layouts"]:
        return manifest["layouts"][node]
    # The fields of a memory's state may be a user's, so they keep their order.
    if "field_order" not in manifest or ".states." in node:
        return fields
    ranks = {name: rank for rank, name in enumerate(manifest["field_order"])}
    return sorted(fields, key=lambda field: _sort_key(field, ranks))


def _sort_key(field: str, ranks: Mapping[str, int]) -> list[int]:
    """The key stops where the names may be those of a user's module, so that such fields keep their order."""
    key = []
    for part in field.split("."):
        if part.isdecimal():
            key.append(int(part))
        elif part in ranks:
            key.append(ranks[part])
        else:
            break
        if part in ("actor", "critic"):
            break
    return key
