"""Pictures and text of policies that are trees, and what was lost in making them plain."""

import math

from jaxdaw.core.outputs import EvalContext, Outputs, column_of
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.networks.trees.soft import SoftTrees
from jaxdaw.networks.trees.svg import as_svg, soft_svg
from jaxdaw.networks.trees.text import as_text


def tree_outputs(context: EvalContext) -> Outputs:
    spaces = context.spaces
    outputs: Outputs = {}
    plain = ""
    for name, policy in context.policies.items():
        if isinstance(policy.actor.model, SoftTrees):
            outputs["soft_tree.svg"] = soft_svg(policy.actor.model, policy.normaliser, spaces)
        if forest := policy.forest(spaces):
            outputs |= forest_outputs(forest)
            plain = name
    for source in context.policies.keys() - {plain} if plain else ():
        row = context.evaluations[-1]
        before, after = ([row[column_of(f"return_{x}", name)] for x in ("mean", "std")] for name in (source, plain))
        outputs["cohens_d"] = cohens_d(*before, *after, episodes=context.episodes)
    return outputs


def forest_outputs(forest: Forest) -> Outputs:
    sizes: Outputs = {"tree_nodes": forest.nodes, "tree_numbers": forest.numbers}
    return sizes | {"tree.txt": as_text(forest), "tree.svg": as_svg(forest)}


def cohens_d(mean: float, std: float, other_mean: float, other_std: float, *, episodes: int) -> float | None:
    """The first mean's lead in pooled standard deviations, from two equal samples' population ones.

    Different means with no spread have no finite answer.
    """
    if mean == other_mean:
        return 0.0
    variance = (std**2 + other_std**2) / 2 * episodes / max(episodes - 1, 1)
    return (mean - other_mean) / math.sqrt(variance) if variance else None
