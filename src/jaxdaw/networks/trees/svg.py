"""A plain tree as a picture. It grows to the right, so that long labels and many leaves stay readable."""

from xml.sax.saxutils import escape

from jaxdaw.networks.trees.plain import Forest, Leaf, Node
from jaxdaw.networks.trees.text import describe_leaf, describe_split

_ROW, _BOX_HEIGHT, _GAP, _CHARACTER, _PADDING, _DIGITS = 32, 24, 44, 7.9, 8, 4
_STYLE = (
    "text{font:13px monospace;fill:#282c34;white-space:pre}.edge{font-size:10px;fill:#666}"
    "path{fill:none;stroke:#9aa0a8}.split{fill:#e6effb;stroke:#2a78d6}.leaf{fill:#fdeee6;stroke:#eb6834}"
)


def as_svg(forest: Forest) -> str:
    shapes, rows, right_edge = [], 0, 0.0

    def place(node: Node, x: float) -> float:
        """Draws a subtree, and returns the height of its root."""
        nonlocal rows, right_edge
        is_leaf = isinstance(node, Leaf)
        label = describe_leaf(forest, node, _DIGITS) if is_leaf else describe_split(forest, node, _DIGITS)
        end = x + len(label) * _CHARACTER + 2 * _PADDING
        if isinstance(node, Leaf):
            rows, right_edge = rows + 1, max(right_edge, end)
            y = rows * _ROW
        else:
            heights = {"yes": place(node.yes, end + _GAP), "no": place(node.no, end + _GAP)}
            y = sum(heights.values()) / 2
            for answer, height in heights.items():
                shapes.append(f'<path d="M{end:.1f} {y:.1f}h12V{height:.1f}h{_GAP - 12}"/>')
                shapes.append(f'<text class="edge" x="{end + 18:.1f}" y="{height - 4:.1f}">{answer}</text>')
        box = f'x="{x:.1f}" y="{y - _BOX_HEIGHT / 2:.1f}" width="{end - x:.1f}" height="{_BOX_HEIGHT}" rx="5"'
        shapes.append(f'<rect class="{"leaf" if is_leaf else "split"}" {box}/>')
        shapes.append(f'<text x="{x + _PADDING:.1f}" y="{y + 4:.1f}">{escape(label)}</text>')
        return y

    for tree in forest.trees:
        place(tree, 16)
        rows += 1
    size = f'width="{right_edge + 16:.0f}" height="{rows * _ROW}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}>',
        f"<style>{_STYLE}</style>",
        f'<rect {size} fill="white"/>',
    ]
    return "\n".join([*head, *shapes, "</svg>\n"])
