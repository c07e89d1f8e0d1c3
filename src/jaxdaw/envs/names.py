"""Names for the features and actions of Gymnasium's own tasks, which declare none."""

from typing import Any

from gymnasium.spaces import Discrete

_CAR = ("position", "velocity")
_NAMES = {
    "CartPoleEnv": (("position", "velocity", "angle", "angular_velocity"), ("push_left", "push_right"), ()),
    "AcrobotEnv": (
        ("cos_shoulder", "sin_shoulder", "cos_elbow", "sin_elbow", "shoulder_spin", "elbow_spin"),
        ("torque_negative", "torque_none", "torque_positive"),
        (),
    ),
    "MountainCarEnv": (_CAR, ("push_left", "coast", "push_right"), ()),
    "Continuous_MountainCarEnv": (_CAR, (), ("force",)),
    "PendulumEnv": (("cos_angle", "sin_angle", "angular_velocity"), (), ("torque",)),
    "LunarLander": (
        ("x", "y", "velocity_x", "velocity_y", "angle", "angular_velocity", "leg_1_contact", "leg_2_contact"),
        ("do_nothing", "fire_left", "fire_main", "fire_right"),
        ("main_engine", "side_engines"),
    ),
}


def known_names(env: Any) -> dict[str, tuple[str, ...]]:
    if not type(env).__module__.startswith("gymnasium.envs.") or type(env).__name__ not in _NAMES:
        return {}
    features, discrete, continuous = _NAMES[type(env).__name__]
    return {
        "feature_names": features,
        "action_names": discrete if isinstance(env.action_space, Discrete) else continuous,
    }
