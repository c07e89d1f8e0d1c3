"""How the output of another library's ONNX model is read, as a baseline or a teacher."""

from typing import Literal

from jaxdaw.settings.fields import setting, settings_class


@settings_class
class OnnxReading:
    """What an ONNX model does not say of itself. A model is refused wherever a guess could change its actions."""

    output: str | None = setting(None, "The ONNX model's output to read. Unset takes action, or the one that fits.")
    gives: Literal[
        "auto", "action", "clipped", "scaled", "fraction", "index", "scores", "joint_scores", "probabilities", "logits"
    ] = setting(
        "auto", "One of action, clipped, scaled, fraction, index, scores, joint_scores, probabilities or logits."
    )
