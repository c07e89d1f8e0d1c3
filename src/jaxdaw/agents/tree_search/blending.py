"""Blending averages trees. A mean of good trees keeps what they share, and loses much of the noise that chose each."""

from collections.abc import Sequence
from statistics import fmean

from jaxdaw.networks.trees.plain import Below, Leaf, Node, Split, Terms


def blended(trees: Sequence[Node], continuous: bool) -> Node:
    """Gives the first tree, with each constant averaged over those trees that have the same node in its place.

    Leaves are averaged only if the action is `continuous`.
    """
    first = trees[0]
    if isinstance(first, Leaf):
        return _blended_leaf(first, trees) if continuous else first
    test = first.test
    alike = [tree for tree in trees if isinstance(tree, Split) and _columns(tree.test.terms) == _columns(test.terms)]
    if isinstance(test, Below):
        tests = [split.test for split in alike if isinstance(split.test, Below)]
        test = Below(_mean_terms([each.terms for each in tests]), fmean(each.limit for each in tests))
    yes = blended([split.yes for split in alike], continuous)
    no = blended([split.no for split in alike], continuous)
    return Split(test, yes, no)


def _blended_leaf(first: Leaf, trees: Sequence[Node]) -> Leaf:
    form = _slope_columns(first)
    alike = [tree for tree in trees if isinstance(tree, Leaf) and _slope_columns(tree) == form]
    values = tuple(fmean(leaf.values[output] for leaf in alike) for output in range(len(first.values)))
    slopes = tuple(_mean_terms([leaf.slopes[output] for leaf in alike]) for output in range(len(first.slopes)))
    return Leaf(values, slopes, first.share)


def _slope_columns(leaf: Leaf) -> list[list[int]]:
    return [_columns(terms) for terms in leaf.slopes]


def _columns(terms: Terms) -> list[int]:
    return [column for column, _ in terms]


def _mean_terms(alike: Sequence[Terms]) -> Terms:
    """Averages the weights of sums that have the same columns in the same order."""
    columns = _columns(alike[0])
    return tuple((column, fmean(terms[index][1] for terms in alike)) for index, column in enumerate(columns))
