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
_SHARE = 0.9


def measure(context: EvalContext) -> Tables:
    """A row for each step of a greedy episode. Age 0 is the last step that was acted on."""
    percepts = context.percepts(MAX_AGE)[:-1]
    # Padding to one of a few sizes keeps episodes of different lengths from compiling again.
    padding = next(size for size in (128, 512, MAX_AGE) if size >= len(percepts)) - len(percepts)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves)[:, None], *percepts, *percepts[-1:] * padding)
    sizes = np.asarray(sensitivities(context.policies[MAIN_POLICY], stacked, len(percepts) - 1))[: len(percepts)]
    return {NAME: [{"age": age, "gradient": size} for age, size in enumerate(sizes[::-1].tolist())]}


@quick_jit()
def sensitivities(policy: Any, percepts: Percept, last: Int[Array, ""] | int) -> Float[Array, " time"]:
    """The L1 norm of the gradient of step `last`'s preference for its action, by what the network read at each step."""
    network, blank = policy.network, policy.blank_memory(1)
    actions = jax.lax.scan(lambda memory, percept: policy(memory, percept, None), blank, percepts)[1]
    inputs = normalised(RecurrentInput(percepts, jnp.roll(actions, 1, axis=0)), policy.normaliser)

    def preference(features: Array) -> Array:
        outputs = network.activations(blank.state, features, percepts.first)[1].outputs
        return policy.preference(outputs[last, 0], actions[last, 0])

    return jnp.abs(jax.grad(preference)(network.reader(inputs))).sum(axis=(1, 2))


def outputs(context: EvalContext) -> Outputs:
    by_step = defaultdict(list)
    for row in context.table(NAME):
        by_step[row["step"]].append(row["gradient"])
    if not by_step:
        return {}
    sizes = np.full((len(by_step), max(map(len, by_step.values()))), np.nan)
    for row, values in zip(sizes, by_step.values(), strict=True):
        row[: len(values)] = values
    latest = np.nan_to_num(sizes[-1])
    within = latest.cumsum() / max(latest.sum(), 1e-30)
    span = int(np.argmax(within >= _SHARE))
    return {"memory_span": span, NAME: _picture(list(by_step), sizes, within, span)}


def _picture(steps: list[int], sizes: np.ndarray, within: np.ndarray, span: int) -> Picture:
    # Imported here because it takes half a second, which only the end of a run should pay.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    figure = Figure(figsize=(7, 5.5), dpi=120, layout="constrained")
    heat, curve = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    top, ages = max(np.nan_to_num(sizes).max(), 1e-30), np.arange(sizes.shape[1])
    mesh = heat.pcolormesh(ages, steps, np.maximum(sizes, top * 1e-6), norm=LogNorm(top * 1e-6, top), shading="nearest")
    figure.colorbar(mesh, ax=heat, label="size of the gradient")
    heat.set(ylabel="environment steps trained", title="What the last decision of an episode depends on")
    heat.yaxis.set_major_formatter(EngFormatter(sep=""))
    curve.step(ages, within, where="post", color="#2a78d6")
    curve.axvline(span, color="#eb6834", linestyle=":", label=f"{_SHARE:.0%} lies within {span} steps")
    curve.set(xlabel="steps before the decision", ylabel="share so far, at the end", ylim=(0, 1.03))
    curve.xaxis.set_major_locator(MaxNLocator(integer=True))
    curve.spines[["top", "right"]].set_visible(False)
    curve.legend(edgecolor="none", framealpha=1, loc="lower right")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()
