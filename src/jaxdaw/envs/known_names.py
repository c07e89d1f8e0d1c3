"""Names for the features and actions of Gymnasium's own tasks, which declare none."""

from typing import Any

from gymnasium.spaces import Discrete

from jaxdaw.envs.builtin import acrobot, cartpole, mountain_car, pendulum

_BUILT_IN_VERSIONS = {
    "CartPoleEnv": cartpole.CartPole,
    "AcrobotEnv": acrobot.Acrobot,
    "PendulumEnv": pendulum.Pendulum,
    "MountainCarEnv": mountain_car.MountainCar,
    "Continuous_MountainCarEnv": mountain_car.ContinuousMountainCar,
}
_LANDER_FEATURES = ("x", "y", "velocity_x", "velocity_y", "angle", "angular_velocity", "leg_1_contact", "leg_2_contact")
_LANDER_DISCRETE_ACTIONS = ("do_nothing", "fire_left", "fire_main", "fire_right")
_LANDER_CONTINUOUS_ACTIONS = ("main_engine", "side_engines")


def known_names(env: Any) -> dict[str, tuple[str, ...]]:
    """The `feature_names` and `action_names` of `env`, if it is one of those tasks."""
    if not type(env).__module__.startswith("gymnasium.envs."):
        return {}
    name = type(env).__name__
    if name == "LunarLander":
        actions = _LANDER_DISCRETE_ACTIONS if isinstance(env.action_space, Discrete) else _LANDER_CONTINUOUS_ACTIONS
        return {"feature_names": _LANDER_FEATURES, "action_names": actions}
    if name in _BUILT_IN_VERSIONS:
        built_in = _BUILT_IN_VERSIONS[name]
        return {"feature_names": built_in.feature_names, "action_names": built_in.action_names}
    return {}
