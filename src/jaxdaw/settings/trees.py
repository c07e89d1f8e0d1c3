"""Settings of the three kinds of tree."""

from collections.abc import Iterator
from typing import ClassVar

from jaxdaw.settings.effects import Inert, Situation, replaced_by
from jaxdaw.settings.fields import setting, settings_class


@settings_class
class Tree:
    """SYMPOL's decision trees. Their own learning rates replace the optimiser's, and follow its schedule."""

    kind: ClassVar[str] = "tree"

    depth: int = setting(7, "Tests from the root to each leaf, before pruning.", at_least=1, at_most=30)
    trees: int = setting(1, "Trees that vote on the output.", at_least=1, at_most=10_000)
    threshold_rate: float = setting(5e-3, "Learning rate of the thresholds.", at_least=0)
    feature_rate: float = setting(3e-2, "Learning rate of each node's choice of feature.", at_least=0)
    leaf_rate: float = setting(3e-2, "Learning rate of the leaves.", at_least=0)
    vote_rate: float = setting(1e-2, "Learning rate of the votes, when there are several trees.", at_least=0)
    branch_values: bool = setting(
        False, "Each test also learns a value, at the leaves' rate, which is added to all the leaves below it."
    )
    split_kl: float | None = setting(
        None,
        "If set, an actor's test may move the policy by this KL divergence in a round, and further only for a gain. "
        "The limit falls to 0 over the run.",
        at_least=0,
    )

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from replaced_by("optimiser", situation, "threshold_rate", "feature_rate", "leaf_rate", "vote_rate")
        if self.trees == 1:
            yield Inert("vote_rate", "a single tree takes no vote")


@settings_class
class SoftTree:
    """A tree whose nodes weigh several features, and send each sample partly both ways."""

    kind: ClassVar[str] = "soft"

    depth: int = setting(7, "Nodes from the root to each leaf.", at_least=1, at_most=30)
    temperature: float = setting(
        1.0, "A lower temperature makes each node's split and choice of feature sharper.", above=0
    )
    harden: bool = setting(
        False, "For an actor, make the main policy the ordinary decision tree that is nearest to the soft one."
    )


@settings_class
class Cart:
    """A tree grown by CART, best split first."""

    max_nodes: int | None = setting(
        63, "The most nodes, counting tests and leaves, in all the trees together.", at_least=3
    )
    max_depth: int = setting(16, "The most tests from the root to a leaf.", at_least=1, at_most=30)
    per_action: bool = setting(False, "Grow one tree for each dimension of a continuous action.")
    threshold_rate: float = setting(2e-4, "Learning rate of the thresholds while PPO refines the tree.", at_least=0)
    leaf_rate: float = setting(1e-2, "Learning rate of the leaves while PPO refines the tree.", at_least=0)
