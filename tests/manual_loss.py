"""The manual's example of a Q-loss, taken from its page."""

import re

from helpers import ROOT

SOURCE = re.search(r"^```python\n(.*?)^```", (ROOT / "docs/losses.md").read_text(), re.S | re.M)[1]
_names = {"__name__": __name__}
exec(SOURCE, _names)
Munchausen = _names["Munchausen"]
