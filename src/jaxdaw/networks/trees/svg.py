"""Trees as pictures. They grow to the right, so that long labels and many leaves stay readable."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.sax.saxutils import escape

import jax
import numpy as np

from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import printable
from jaxdaw.networks.trees.added import describe_added
from jaxdaw.networks.trees.features import columns_of, feature_sources, raw_units
from jaxdaw.networks.trees.plain import Forest, Leaf, Node
from jaxdaw.networks.trees.soft import SoftTrees
from jaxdaw.networks.trees.text import describe_leaf, describe_split, number

# These are in pixels.
_ROW_HEIGHT = 32
_BOX_HEIGHT = 24
_GAP = 44
_CHARACTER_WIDTH = 7.9
_PADDING = 8

_DIGITS = 4
_MOST_SOFT_TERMS = 4
_STYLE = (
    "text{font:13px monospace;fill:#282c34;white-space:pre}.edge{font-size:10px;fill:#666}"
    "path{fill:none;stroke:#9aa0a8}.split{fill:#e6effb;stroke:#2a78d6}.leaf{fill:#fdeee6;stroke:#eb6834}"
)


class _Box(NamedTuple):
    label: str
    yes_and_no: tuple["_Box", ...] = ()


def as_svg(forest: Forest, notes: Sequence[str] = ()) -> str:
    """Draws a forest's trees, one below another, with the `notes` at the foot."""

    def box(node: Node, tree: int) -> _Box:
        if isinstance(node, Leaf):
            return _Box(describe_leaf(forest, node, tree, _DIGITS))
        return _Box(describe_split(forest, node, _DIGITS), (box(node.yes, tree), box(node.no, tree)))

    roots = [box(root, tree) for tree, root in enumerate(forest.trees)]
    return _draw(roots, [*describe_added(forest.spaces, forest.used_columns), *notes])


def soft_svg(tree: SoftTrees, normaliser: Normaliser, spaces: Spaces) -> str:
    """Draws a soft tree.

    Each node shows, in raw units, where it sends half of a sample each way. Only its heaviest terms appear.
    """
    columns = columns_of(spaces)
    names = [
        printable(columns[index].name if value is None else f"({columns[index].name} is {value})")
        for index, value in feature_sources(columns)
    ]
    weights, units = jax.device_get(_weights_and_units(tree, normaliser))
    centres, widths, _ = units
    splits = len(weights)

    def box(node: int) -> _Box:
        if node >= splits:
            return _Box("scores " + ", ".join(number(score, 3) for score in tree.leaves[node - splits].tolist()))
        raw_weights = weights[node] / widths
        used = np.argsort(-weights[node])[: np.count_nonzero(weights[node])]
        terms = [f"{number(float(raw_weights[feature]), 2)} {names[feature]}" for feature in used[:_MOST_SOFT_TERMS]]
        if len(used) > _MOST_SOFT_TERMS:
            terms.append(f"{len(used) - _MOST_SOFT_TERMS} more")
        limit = float(tree.biases[node] + raw_weights @ centres)
        return _Box(f"{' + '.join(terms)} > {number(limit, 3)}", (box(2 * node + 1), box(2 * node + 2)))

    return _draw([box(0)], describe_added(spaces))


@jax.jit
def _weights_and_units(tree: SoftTrees, normaliser: Normaliser) -> tuple[jax.Array, jax.Array]:
    """One compiled call is quicker than compiling each operation apart."""
    return tree.weights(), raw_units(tree.spaces, normaliser)


def _draw(roots: list[_Box], notes: list[str]) -> str:
    shapes: list[str] = []
    rows = 0
    right_edge = 0.0

    def place(node: _Box, x: float) -> float:
        """Draws a subtree, and returns the height of its root."""
        nonlocal rows, right_edge
        end = x + len(node.label) * _CHARACTER_WIDTH + 2 * _PADDING
        if node.yes_and_no:
            style = "split"
            heights = [place(child, end + _GAP) for child in node.yes_and_no]
            y = sum(heights) / 2
            for answer, height in zip(("yes", "no"), heights, strict=True):
                shapes.append(f'<path d="M{end:.1f} {y:.1f}h12V{height:.1f}h{_GAP - 12}"/>')
                shapes.append(f'<text class="edge" x="{end + 18:.1f}" y="{height - 4:.1f}">{answer}</text>')
        else:
            style = "leaf"
            rows += 1
            right_edge = max(right_edge, end)
            y = rows * _ROW_HEIGHT
        box = f'x="{x:.1f}" y="{y - _BOX_HEIGHT / 2:.1f}" width="{end - x:.1f}" height="{_BOX_HEIGHT}" rx="5"'
        shapes.append(f'<rect class="{style}" {box}/>')
        shapes.append(f'<text x="{x + _PADDING:.1f}" y="{y + 4:.1f}">{escape(node.label)}</text>')
        return y

    for root in roots:
        place(root, 16)
        rows += 1
    for note in notes:
        shapes.append(f'<text x="16" y="{rows * _ROW_HEIGHT + 4}">{escape(note)}</text>')
        right_edge = max(right_edge, 16 + len(note) * _CHARACTER_WIDTH)
        rows += 1
    size = f'width="{right_edge + 16:.0f}" height="{rows * _ROW_HEIGHT}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}>',
        f"<style>{_STYLE}</style>",
        f'<rect {size} fill="white"/>',
    ]
    return "\n".join([*head, *shapes, "</svg>\n"])
