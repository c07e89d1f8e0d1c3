"""Settings that several agents have, each with one meaning, one set of limits and one rule for when it is inert."""

from collections.abc import Iterator
from typing import Any

from jaxdaw.settings.effects import Inert, Situation, inert, replaced_by
from jaxdaw.settings.fields import INT32_MAX, setting

# What `--debug` changes in the agents that have a replay.
TINY_REPLAY = {"envs": 2, "minibatches": 1, "update_ticks": 2}
TINY_SEQUENCES = TINY_REPLAY | {"capacity": 128, "prefill_steps": 24}

# Reasons why a setting is inert.
FITTED_ONCE = "with a log, a tree is fitted once by CART"
FIXED_SCALE = "a fixed scale takes the place of running statistics"
GIVEN_TEACHER = "the run is given a teacher, and trains none"
NO_BOOTSTRAP = "gamma is 0, so nothing is bootstrapped"
NO_BOXES = "the observation has only images and choices, which are never scaled"
ONLY_STOCHASTIC_PLAY = "only play that is not greedy reads it (eval_greedy false, or eval --stochastic)"
TEACHER_STAYS_SOFT = "a teacher is never made into a plain tree"

_COUNT = {"at_least": 1, "at_most": 2**20}
_PERIOD = {"traced": True, "at_least": 0, "at_most": 2**30}
_FROM_0_TO_1 = {"at_least": 0, "at_most": 1}
_SHARED: dict[str, tuple[str, dict[str, Any]]] = {
    "envs": ("Parallel copies of the environment for each seed.", _COUNT),
    "gamma": ("The discount factor of future rewards.", _FROM_0_TO_1),
    "reward_scale": ("Rewards are multiplied by this for learning, which helps if they are tiny.", {"above": 0}),
    "n_step": ("Rewards that a target sums before it bootstraps from a value.", {"at_least": 1, "at_most": 1000}),
    "duelling": ("Use a duelling head, which splits Q into a state value and advantages.", {}),
    "quantiles": (
        "Quantiles of each action's return that the network predicts. The loss qr needs them.",
        {"at_least": 1, "at_most": 10_000},
    ),
    "update_ticks": (
        "Ticks between rounds of updates. A tick is one step of every copy of the environment.",
        {"traced": True, **_COUNT},
    ),
    "rollout_ticks": ("Steps that each copy of the environment makes between rounds of updates.", _COUNT),
    "epochs": ("Passes over each rollout.", {"at_least": 1, "at_most": 10_000}),
    "prefill_steps": ("Steps collected before learning starts.", _PERIOD),
    "target_updates": (
        "Updates between moves of the target network.",
        {"traced": True, "at_least": 1, "at_most": INT32_MAX},
    ),
    "target_blend": (
        "How far the target network moves toward the online one: 1 copies it, and less is Polyak averaging.",
        {"above": 0, "at_most": 1},
    ),
    "rate_warmup_updates": ("Updates over which the learning rate rises from zero.", _PERIOD),
    "epsilon_start": ("Chance of a random action at the start.", _FROM_0_TO_1),
    "epsilon_end": ("Chance of a random action once epsilon has finished falling.", _FROM_0_TO_1),
    "epsilon_share": ("Share of the run over which epsilon falls.", {"above": 0}),
    "normalise_observations": ("Standardise Box observations by their running mean and standard deviation.", {}),
    "shrink_and_perturb": (
        "With init_from, move the weights toward fresh ones at the first update, so that a changed task is explored.",
        {},
    ),
}


def shared(name: str, default: Any) -> Any:
    """Declares the shared setting `name`, with an agent's own default."""
    text, options = _SHARED[name]
    return setting(default, text, **options)


def inert_normalisation(situation: Situation) -> Iterator[Inert]:
    if not situation.task.boxes:
        yield Inert("normalise_observations", NO_BOXES)


def inert_shrinking(situation: Situation) -> Iterator[Inert]:
    if not situation.fine_tunes:
        yield Inert("shrink_and_perturb", "init_from is not set")


def inert_epsilons(agent: Any, situation: Situation, schedule: tuple[str, ...] = ("epsilon_share",)) -> Iterator[Inert]:
    """The inert settings of epsilon-greedy exploration. `schedule` names those that shape epsilon's fall."""
    yield from replaced_by("epsilon", situation, "epsilon_start", *schedule)
    if "epsilon" in situation.parts and situation.eval_greedy:
        yield Inert("epsilon_end", f"your own `epsilon` explores, and {ONLY_STOCHASTIC_PLAY}")
    if agent.epsilon_start == agent.epsilon_end:
        yield from inert(*schedule, because="epsilon_start equals epsilon_end")
