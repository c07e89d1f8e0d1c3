"""Gradients through time (Morad et al. 2024): how much the last decision of an episode depends on each earlier step."""

from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdaw.core.compiling import quick_jit
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Outputs, Picture, Tables
from jaxdaw.core.steps import Percept, RecurrentInput
from jaxdaw.policies.recurrent import normalised

NAME = "gradients_through_time"
MAX_AGE = 2048
# The memory span is the age within which this share of the gradient lies.
_SPAN_SHARE = 0.9


def measure(context: EvalContext) -> Tables:
    """Returns a table with a row for each step of a greedy episode. Age 0 is the last step that was acted on."""
    percepts = context.percepts(MAX_AGE)[:-1]
    length = len(percepts)
    # Padding to one of a few sizes keeps episodes of different lengths from compiling again.
    padded_length = next(size for size in (128, 512, MAX_AGE) if size >= length)
    padding = [percepts[-1]] * (padded_length - length)
    episode = jax.tree.map(lambda *leaves: np.stack(leaves)[:, None], *percepts, *padding)
    sizes = np.asarray(sensitivities(context.policies[MAIN_POLICY], episode, length - 1))[:length]
    return {NAME: [{"age": age, "gradient": size} for age, size in enumerate(sizes[::-1].tolist())]}


@quick_jit()
def sensitivities(policy: Any, percepts: Percept, last: Int[Array, ""] | int) -> Float[Array, " time"]:
    """Returns, for each step, the L1 norm of a gradient with respect to what the network read at that step.

    What is differentiated is the policy's preference, at step `last`, for the action that it took there.
    """
    network = policy.network
    blank = policy.blank_memory(1)
    _, actions = jax.lax.scan(lambda memory, percept: policy(memory, percept, None), blank, percepts)
    inputs = normalised(RecurrentInput(percepts, jnp.roll(actions, 1, axis=0)), policy.normaliser)

    def preference(features: Array) -> Array:
        _, activations = network.activations(blank.state, features, percepts.first)
        return policy.preference(activations.outputs[last, 0], actions[last, 0])

    gradients = jax.grad(preference)(network.reader(inputs))
    return jnp.abs(gradients).sum(axis=(1, 2))


def outputs(context: EvalContext) -> Outputs:
    """Returns the memory span at the end of the run, and a picture of all its measurements, if it made any."""
    by_step = defaultdict(list)
    for row in context.table(NAME):
        by_step[row["step"]].append(row["gradient"])
    if not by_step:
        return {}
    longest = max(len(values) for values in by_step.values())
    sizes = np.full((len(by_step), longest), np.nan)
    for row, values in zip(sizes, by_step.values(), strict=True):
        row[: len(values)] = values
    latest = np.nan_to_num(sizes[-1])
    cumulative = latest.cumsum() / max(latest.sum(), 1e-30)
    span = int(np.argmax(cumulative >= _SPAN_SHARE))
    return {"memory_span": span, NAME: _picture(list(by_step), sizes, cumulative, span)}


def _picture(
    steps: list[int], sizes: Float[np.ndarray, "steps ages"], cumulative: Float[np.ndarray, " ages"], span: int
) -> Picture:
    """Draws a heat map of the gradients during training, above their cumulative share at its end."""
    # Imported here because it takes half a second, which only the end of a run should pay.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    figure = Figure(figsize=(7, 5.5), dpi=120, layout="constrained")
    heat, curve = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    top = max(np.nan_to_num(sizes).max(), 1e-30)
    bottom = top * 1e-6
    ages = np.arange(sizes.shape[1])
    mesh = heat.pcolormesh(ages, steps, np.maximum(sizes, bottom), norm=LogNorm(bottom, top), shading="nearest")
    figure.colorbar(mesh, ax=heat, label="size of the gradient")
    heat.set(ylabel="environment steps trained", title="What the last decision of an episode depends on")
    heat.yaxis.set_major_formatter(EngFormatter(sep=""))
    curve.step(ages, cumulative, where="post", color="#2a78d6")
    curve.axvline(span, color="#eb6834", linestyle=":", label=f"{_SPAN_SHARE:.0%} lies within {span} steps")
    curve.set(xlabel="steps before the decision", ylabel="share so far, at the end", ylim=(0, 1.03))
    curve.xaxis.set_major_locator(MaxNLocator(integer=True))
    curve.spines[["top", "right"]].set_visible(False)
    curve.legend(edgecolor="none", framealpha=1, loc="lower right")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()
