"""Handing out policies that are trees, and reporting what was lost in making them plain."""

import math
from typing import Any

import equinox as eqx

from jaxdaw.agents.actor import ActorPolicy
from jaxdaw.agents.protocol import MAIN_POLICY, Policy
from jaxdaw.core.moments import Normaliser
from jaxdaw.core.outputs import Evidence, Outputs, column_of
from jaxdaw.networks.trees.soft import SoftTrees
from jaxdaw.networks.trees.svg import as_svg, soft_svg
from jaxdaw.networks.trees.text import as_text
from jaxdaw.settings.trees import SoftTree

SOFT, HARD, TEACHER = "soft", "hard", "teacher"


def hardened(policy: ActorPolicy) -> ActorPolicy:
    """A tree in raw units, so that what is evaluated is exactly what is exported. A network stays as it is."""
    model: Any = policy.actor.model
    if not hasattr(model, "hardened"):
        return policy
    actor = eqx.tree_at(lambda actor: actor.model, policy.actor, model.hardened(policy.normaliser))
    return ActorPolicy(actor, Normaliser((None,) * len(policy.normaliser.moments)))


def handed_out(policy: ActorPolicy, settings: Any) -> dict[str, Policy]:
    if not (isinstance(policy.actor.model, SoftTrees) and isinstance(settings, SoftTree)):
        return {MAIN_POLICY: hardened(policy)}
    if settings.harden:
        return {MAIN_POLICY: hardened(policy), SOFT: policy}
    return {MAIN_POLICY: policy, HARD: hardened(policy)}


def tree_outputs(evidence: Evidence) -> Outputs:
    spaces = evidence.spaces
    outputs: Outputs = {}
    plain = ""
    for name, policy in evidence.policies.items():
        if isinstance(policy.actor.model, SoftTrees):
            outputs["soft_tree.svg"] = soft_svg(policy.actor.model, policy.normaliser, spaces)
        if forest := policy.forest(spaces):
            outputs |= {"tree_nodes": forest.nodes, "tree.txt": as_text(forest), "tree.svg": as_svg(forest)}
            plain = name
    for source in evidence.policies.keys() - {plain} if plain else ():
        row = evidence.evaluations[-1]
        before, after = (
            [row[column_of(each, name)] for each in ("return_mean", "return_std")] for name in (source, plain)
        )
        outputs["cohens_d"] = cohens_d(*before, *after, episodes=evidence.episodes)
    return outputs


def cohens_d(mean: float, std: float, other_mean: float, other_std: float, *, episodes: int) -> float | None:
    """The first mean's lead in pooled standard deviations, from two equal samples' population ones.

    Different means with no spread have no finite answer.
    """
    if mean == other_mean:
        return 0.0
    variance = (std**2 + other_std**2) / 2 * episodes / max(episodes - 1, 1)
    return (mean - other_mean) / math.sqrt(variance) if variance else None
