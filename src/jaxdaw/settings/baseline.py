"""What a baseline's run folder holds in place of an agent's settings."""

from typing import ClassVar

from jaxdaw.settings.fields import setting, settings_class


@settings_class
class Baseline:
    """A policy that was not trained here."""

    name: ClassVar[str] = "baseline"
    implementation: ClassVar[str] = "jaxdaw.runs.baselines:refuse_training"
    policy_parts: ClassVar[tuple[str, ...]] = ("policy",)

    source: str = setting("random", "module:function, FILE.onnx or random.")

    @property
    def envs(self) -> int:
        return 1
