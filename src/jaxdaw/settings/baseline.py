"""What a baseline's config holds under `agent`. A baseline is no agent: it has no implementation, and never trains."""

from collections.abc import Mapping
from typing import Any, ClassVar

from jaxdaw.settings.fields import setting, settings_class


@settings_class
class Baseline:
    """A policy that was not trained here."""

    name: ClassVar[str] = "baseline"

    source: str = setting("random", "module:function, FILE.onnx or random.")
    keywords: Mapping[str, Any] = setting({}, "The keyword arguments that `jaxdaw tune` found for the rule.")
