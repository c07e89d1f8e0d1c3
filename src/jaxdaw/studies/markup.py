"""Builds HTML in which all text is escaped, unless it is `Markup` already."""

import dataclasses
import html
import json
from collections.abc import Iterable, Mapping
from typing import Any

_VOID_ELEMENTS = ("img", "input", "meta", "link")


class Markup(str):
    """Text that is already HTML."""


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """Makes an element. Children may be nested iterables, and `None` is left out.

    An attribute's underscores become hyphens, `class_` is `class`, and one whose value is `False` is left out.
    """
    opening = name
    for key, value in attributes.items():
        if value is not False:
            attribute = key.rstrip("_").replace("_", "-")
            opening += f' {attribute}="{html.escape(str(value))}"'
    if name in _VOID_ELEMENTS:
        return Markup(f"<{opening}>")
    return Markup(f"<{opening}>{_render(children)}</{name}>")


def note(*sentences: str) -> Markup:
    """Makes a paragraph of small print."""
    return tag("p", " ".join(sentences), class_="note")


def table(header: Iterable[Any], rows: Iterable[Iterable[Any]], kind: str) -> Markup:
    """Makes a table of the CSS class `kind`, which scrolls sideways on a narrow screen.

    Each row's first cell is its heading.
    """
    headings = [tag("th", cell, scope="col") for cell in header]
    head = tag("thead", tag("tr", headings))
    body = tag("tbody", [_row(*cells) for cells in rows])
    return tag("div", tag("table", head, body, class_=kind), class_="scroll", tabindex=0)


def chart_element(views: Mapping[str, Any], size: str = "") -> Markup:
    """Makes an element that holds each view of a chart as JSON, for `page.js` to draw."""
    data = json.dumps({view: dataclasses.asdict(chart) for view, chart in views.items()}, separators=(",", ":"))
    # With no "<" in the data, no name can end the script element.
    script = tag("script", Markup(data.replace("<", "\\u003c")), type="application/json")
    return tag("div", script, class_=f"chart {size}")


def _row(heading: Any, *cells: Any) -> Markup:
    return tag("tr", tag("th", heading, scope="row"), [tag("td", cell) for cell in cells])


def _render(child: Any) -> str:
    if child is None:
        return ""
    if isinstance(child, Markup):
        return child
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_render, child))
    return html.escape(str(child))
