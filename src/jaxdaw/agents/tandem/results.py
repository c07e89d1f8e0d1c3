"""A row of `results.csv`, in the 24 columns that the authors of Tandem DQN write."""

import numpy as np

from jaxdaw.core.outputs import MAIN_POLICY, Iteration
from jaxdaw.core.spaces import Spaces

_ERRORS = (f"{name}_{role}" for name in ("mc_error", "mc_error_abs") for role in ("active", "passive"))
STATISTICS = ("loss_active", "loss_passive", "frac_diff_argmax", *_ERRORS)


def results_row(iteration: Iteration, spaces: Spaces) -> dict[str, float | None]:
    values, frames, training = {}, spaces.frames_per_step, iteration.training
    for role, policy in (("active", MAIN_POLICY), ("passive", "passive")):
        episodes, seconds = iteration.trials[policy]
        score = float(np.mean(episodes.returns, dtype=float))
        normalised = spaces.human_normalised(score)
        capped = None if normalised is None else min(normalised, 1.0)
        figures = {
            "eval_episode_return": score,
            "eval_num_episodes": len(episodes.returns),
            "eval_frame_rate": float(np.sum(episodes.lengths)) * frames / seconds,
            "normalized_return": normalised,
            "capped_normalized_return": capped,
            "human_gap": None if capped is None else 1 - capped,
        }
        values |= {f"{name}_{role}": value for name, value in figures.items()}
    return values | {
        "iteration": iteration.number,
        "frame": iteration.step * frames,
        "train_episode_return": training.get("episode_return"),
        "train_num_episodes": training.get("episodes", 0),
        "train_frame_rate": iteration.steps_per_second and iteration.steps_per_second * frames,
        **{name: training.get(name) for name in STATISTICS},
    }
