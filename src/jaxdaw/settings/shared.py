"""Settings that several agents have, each with one meaning and one set of limits."""

from typing import Any

from jaxdaw.settings.fields import INT32_MAX, setting

# What `--debug` changes in the agents that have a replay.
TINY_REPLAY = {"envs": 2, "minibatches": 1, "update_ticks": 2}
TINY_SEQUENCES = TINY_REPLAY | {"capacity": 128, "prefill_steps": 24}
_COUNT, _PERIOD = {"at_least": 1, "at_most": 2**20}, {"traced": True, "at_least": 0, "at_most": 2**30}
_SHARED: dict[str, tuple[str, dict[str, Any]]] = {
    "envs": ("Parallel copies of the environment for each seed.", _COUNT),
    "gamma": ("The discount.", {"at_least": 0, "at_most": 1}),
    "n_step": ("Rewards summed before bootstrapping.", {"at_least": 1, "at_most": 1000}),
    "update_ticks": ("Ticks between rounds of updates.", {"traced": True, **_COUNT}),
    "prefill_steps": ("Steps collected before learning starts.", _PERIOD),
    "target_updates": ("Updates between moves of the target.", {"traced": True, "at_least": 1, "at_most": INT32_MAX}),
    "target_blend": ("How far it moves: 1 copies, and less is Polyak averaging.", {"above": 0, "at_most": 1}),
    "rate_warmup_updates": ("Updates over which the learning rate rises from zero.", _PERIOD),
    "epsilon_start": ("Chance of a random action at the start.", {"at_least": 0, "at_most": 1}),
    "epsilon_end": ("That chance once it has fallen.", {"at_least": 0, "at_most": 1}),
    "epsilon_share": ("Share of the run over which epsilon falls.", {"above": 0}),
    "normalise_observations": ("Standardise Box observations by running statistics.", {}),
}


def shared(name: str, default: Any) -> Any:
    text, options = _SHARED[name]
    return setting(default, text, **options)
