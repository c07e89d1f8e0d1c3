"""HTML in which text is escaped unless it was made here."""

import dataclasses
import html
import json
from collections.abc import Iterable, Mapping
from typing import Any


class Markup(str):
    """Text that is already HTML."""


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """Children may be nested iterables. An attribute's underscores become hyphens, and `class_` is `class`."""
    shown = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items() if value is not False}
    opening = name + "".join(f' {key}="{html.escape(str(value))}"' for key, value in shown.items())
    rest = "" if name in ("img", "input", "meta", "link") else f"{_joined(children)}</{name}>"
    return Markup(f"<{opening}>{rest}")


def table(header: Iterable[Any], rows: Iterable[Iterable[Any]], kind: str) -> Markup:
    """It scrolls sideways on a narrow screen. Each row's first cell is its heading."""
    head = tag("thead", tag("tr", (tag("th", cell, scope="col") for cell in header)))
    body = (tag("tr", tag("th", first, scope="row"), (tag("td", cell) for cell in rest)) for first, *rest in rows)
    return tag("div", tag("table", head, tag("tbody", body), class_=kind), class_="scroll", tabindex=0)


def chart_element(views: Mapping[str, Any], size: str = "") -> Markup:
    """A chart's data by view, which `page.js` draws."""
    # With no "<" in it, no name can end the script element.
    data = json.dumps({key: dataclasses.asdict(chart) for key, chart in views.items()}, separators=(",", ":"))
    script = tag("script", Markup(data.replace("<", "\\u003c")), type="application/json")
    return tag("div", script, class_=f"chart {size}")


def _joined(child: Any) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_joined, child))
    return "" if child is None else html.escape(str(child))
