"""Trees as pictures. They grow to the right, so that long labels and many leaves stay readable."""

from typing import NamedTuple
from xml.sax.saxutils import escape

import jax
import numpy as np

from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import printable
from jaxdaw.networks.trees.features import columns_of, feature_sources, raw_units
from jaxdaw.networks.trees.plain import Forest, Leaf, Node
from jaxdaw.networks.trees.soft import SoftTrees
from jaxdaw.networks.trees.text import describe_leaf, describe_split, number

_ROW, _BOX_HEIGHT, _GAP, _CHARACTER, _PADDING, _DIGITS = 32, 24, 44, 7.9, 8, 4
_SOFT_TERMS = 4
_STYLE = (
    "text{font:13px monospace;fill:#282c34;white-space:pre}.edge{font-size:10px;fill:#666}"
    "path{fill:none;stroke:#9aa0a8}.split{fill:#e6effb;stroke:#2a78d6}.leaf{fill:#fdeee6;stroke:#eb6834}"
)


class _Box(NamedTuple):
    label: str
    yes_and_no: tuple["_Box", ...] = ()


def as_svg(forest: Forest) -> str:
    def box(node: Node, tree: int) -> _Box:
        if isinstance(node, Leaf):
            return _Box(describe_leaf(forest, node, tree, _DIGITS))
        return _Box(describe_split(forest, node, _DIGITS), (box(node.yes, tree), box(node.no, tree)))

    return _draw([box(root, tree) for tree, root in enumerate(forest.trees)])


def soft_svg(tree: SoftTrees, normaliser: Normaliser, spaces: Spaces) -> str:
    """Each node shows, in raw units, where it sends half of a sample each way. Only its heaviest terms appear."""
    columns = columns_of(spaces)
    names = [
        printable(columns[index].name if value is None else f"({columns[index].name} is {value})")
        for index, value in feature_sources(columns)
    ]
    weights, (centres, widths, _) = jax.device_get(_in_one_call(tree, normaliser))

    def box(node: int) -> _Box:
        if node >= len(weights):
            return _Box("scores " + ", ".join(number(x, 3) for x in tree.leaves[node - len(weights)].tolist()))
        raw, used = weights[node] / widths, np.argsort(-weights[node])[: np.count_nonzero(weights[node])]
        terms = [f"{number(float(raw[feature]), 2)} {names[feature]}" for feature in used[:_SOFT_TERMS]]
        left = " + ".join(terms + [f"{len(used) - _SOFT_TERMS} more"] * (len(used) > _SOFT_TERMS))
        label = f"{left} > {number(float(tree.biases[node] + raw @ centres), 3)}"
        return _Box(label, (box(2 * node + 1), box(2 * node + 2)))

    return _draw([box(0)])


@jax.jit
def _in_one_call(tree: SoftTrees, normaliser: Normaliser) -> tuple[jax.Array, jax.Array]:
    return tree.weights(), raw_units(tree.spaces, normaliser)


def _draw(roots: list[_Box]) -> str:
    shapes, rows, right_edge = [], 0, 0.0

    def place(node: _Box, x: float) -> float:
        """Draws a subtree, and returns the height of its root."""
        nonlocal rows, right_edge
        end = x + len(node.label) * _CHARACTER + 2 * _PADDING
        if node.yes_and_no:
            heights = [place(child, end + _GAP) for child in node.yes_and_no]
            y = sum(heights) / 2
            for answer, height in zip(("yes", "no"), heights, strict=True):
                shapes.append(f'<path d="M{end:.1f} {y:.1f}h12V{height:.1f}h{_GAP - 12}"/>')
                shapes.append(f'<text class="edge" x="{end + 18:.1f}" y="{height - 4:.1f}">{answer}</text>')
        else:
            rows, right_edge = rows + 1, max(right_edge, end)
            y = rows * _ROW
        box = f'x="{x:.1f}" y="{y - _BOX_HEIGHT / 2:.1f}" width="{end - x:.1f}" height="{_BOX_HEIGHT}" rx="5"'
        shapes.append(f'<rect class="{"split" if node.yes_and_no else "leaf"}" {box}/>')
        shapes.append(f'<text x="{x + _PADDING:.1f}" y="{y + 4:.1f}">{escape(node.label)}</text>')
        return y

    for root in roots:
        place(root, 16)
        rows += 1
    size = f'width="{right_edge + 16:.0f}" height="{rows * _ROW}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}>',
        f"<style>{_STYLE}</style>",
        f'<rect {size} fill="white"/>',
    ]
    return "\n".join([*head, *shapes, "</svg>\n"])
