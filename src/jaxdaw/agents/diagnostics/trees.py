"""Pictures and text of policies that are trees, and a measure of what was lost in making them plain."""

import math

from jaxdaw.core.outputs import EvalContext, Outputs, column_of
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.networks.trees.soft import SoftTrees
from jaxdaw.networks.trees.svg import as_svg, soft_svg
from jaxdaw.networks.trees.text import as_text


def tree_outputs(context: EvalContext) -> Outputs:
    """Shows the policies that are trees, and compares the plain one with the policy that it was made from."""
    outputs: Outputs = {}
    plain_name = None
    for name, policy in context.policies.items():
        if isinstance(policy.actor.model, SoftTrees):
            outputs["soft_tree.svg"] = soft_svg(policy.actor.model, policy.normaliser, context.spaces)
        forest = policy.forest(context.spaces)
        if forest is not None:
            outputs |= forest_outputs(forest)
            plain_name = name
    source_names = [name for name in context.policies if name != plain_name]
    if plain_name is not None and source_names:
        row = context.evaluations[-1]
        source_name = source_names[-1]
        outputs["cohens_d"] = cohens_d(
            mean=row[column_of("return_mean", source_name)],
            std=row[column_of("return_std", source_name)],
            other_mean=row[column_of("return_mean", plain_name)],
            other_std=row[column_of("return_std", plain_name)],
            episodes=context.episodes,
        )
    return outputs


def forest_outputs(forest: Forest) -> Outputs:
    return {
        "tree_nodes": forest.nodes,
        "tree_numbers": forest.numbers,
        "tree.txt": as_text(forest),
        "tree.svg": as_svg(forest),
    }


def cohens_d(mean: float, std: float, other_mean: float, other_std: float, *, episodes: int) -> float | None:
    """Gives the first mean's lead in pooled standard deviations.

    The two samples have `episodes` each, and their standard deviations are the population ones. Different means with
    no spread have no finite answer.
    """
    if mean == other_mean:
        return 0.0
    variance = (std**2 + other_std**2) / 2 * episodes / max(episodes - 1, 1)
    return (mean - other_mean) / math.sqrt(variance) if variance else None
