"""A row of `results.csv`, in the 24 columns that the authors of Tandem DQN write."""

import numpy as np

from jaxdaw.core.outputs import MAIN_POLICY, Iteration
from jaxdaw.core.spaces import Spaces

STATISTICS = (
    "loss_active",
    "loss_passive",
    "frac_diff_argmax",
    "mc_error_active",
    "mc_error_passive",
    "mc_error_abs_active",
    "mc_error_abs_passive",
)


def results_row(iteration: Iteration, spaces: Spaces) -> dict[str, float | None]:
    """Returns one iteration's row: both learners' evaluations, then the figures of training."""
    training = iteration.training
    frame_rate = None
    if iteration.steps_per_second is not None:
        frame_rate = iteration.steps_per_second * spaces.frames_per_step
    return {
        **_evaluation_columns(iteration, spaces, policy=MAIN_POLICY, role="active"),
        **_evaluation_columns(iteration, spaces, policy="passive", role="passive"),
        "iteration": iteration.number,
        "frame": iteration.step * spaces.frames_per_step,
        "train_episode_return": training.get("episode_return"),
        "train_num_episodes": training.get("episodes", 0),
        "train_frame_rate": frame_rate,
        **{name: training.get(name) for name in STATISTICS},
    }


def _evaluation_columns(iteration: Iteration, spaces: Spaces, *, policy: str, role: str) -> dict[str, float | None]:
    episodes, seconds = iteration.trials[policy]
    score = float(np.mean(episodes.returns, dtype=float))
    normalised = spaces.human_normalised(score)
    capped = None if normalised is None else min(normalised, 1.0)
    return {
        f"eval_episode_return_{role}": score,
        f"eval_num_episodes_{role}": len(episodes.returns),
        f"eval_frame_rate_{role}": float(np.sum(episodes.lengths)) * spaces.frames_per_step / seconds,
        f"normalized_return_{role}": normalised,
        f"capped_normalized_return_{role}": capped,
        f"human_gap_{role}": None if capped is None else 1 - capped,
    }
