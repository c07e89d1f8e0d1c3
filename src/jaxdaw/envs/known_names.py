"""Names for the features and actions of Gymnasium's own tasks, which declare none."""

from typing import Any

from gymnasium.spaces import Discrete

from jaxdaw.envs.builtin import acrobot, cartpole, mountain_car, pendulum

_TWINS = {"CartPoleEnv": cartpole.CartPole, "AcrobotEnv": acrobot.Acrobot, "PendulumEnv": pendulum.Pendulum}
_TWINS |= {"MountainCarEnv": mountain_car.MountainCar, "Continuous_MountainCarEnv": mountain_car.ContinuousMountainCar}
_LANDER = ("x", "y", "velocity_x", "velocity_y", "angle", "angular_velocity", "leg_1_contact", "leg_2_contact")
_FIRING, _THROTTLES = ("do_nothing", "fire_left", "fire_main", "fire_right"), ("main_engine", "side_engines")


def known_names(env: Any) -> dict[str, tuple[str, ...]]:
    name = type(env).__name__ if type(env).__module__.startswith("gymnasium.envs.") else ""
    if name == "LunarLander":
        actions = _FIRING if isinstance(env.action_space, Discrete) else _THROTTLES
        return {"feature_names": _LANDER, "action_names": actions}
    return {kind: getattr(_TWINS[name], kind) for kind in ("feature_names", "action_names") if name in _TWINS}
