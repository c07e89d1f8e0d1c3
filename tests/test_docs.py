import re

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_examples_run(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, names)
    assert (
        names["low"] < names["high"]
        if "low" in names
        else names["action"] in (0, 1) and names["run"].summary["finished"]
    )


def test_links_lead_somewhere():
    links = [page.parent / target for page in PAGES for target in re.findall(r"\]\(([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []
