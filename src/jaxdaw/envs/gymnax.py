"""gymnax's environments (MinAtar and bsuite among them) as JAX environments."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces as gym
from jaxtyping import Array, PRNGKeyArray
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg

from jaxdaw.core.outputs import Picture
from jaxdaw.errors import InputError, import_extra, unknown


class GymnaxEnv:
    """Calls `step_env` and `reset_env`, below gymnax's own restarts, so that no final observation is lost."""

    def __init__(self, env: Any, params: Any = None) -> None:
        if not hasattr(env, "is_truncated"):
            raise InputError("this gymnax cannot tell time limits from ends: pip install 'gymnax>=1.0.1'")
        if not hasattr(type(env), "step_env"):
            raise InputError("it is a gymnax wrapper. Pass the environment inside, or write a JAX environment")
        self.env, self.params = env, env.default_params if params is None else params
        self.observation_space = _as_gymnasium(env.observation_space(self.params))
        self.action_space = _as_gymnasium(env.action_space(self.params))

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Any]:
        observation, state = self.env.reset_env(key, self.params)
        return state, observation

    def step(self, key: PRNGKeyArray, state: Any, action: Array) -> tuple[Any, Any, Array, Array]:
        observation, state, reward, terminated, _ = self.env.step_env(key, state, action, self.params)
        return state, observation, reward, terminated

    def truncated(self, state: Any) -> Array:
        return self.env.is_truncated(state, self.params)

    def draw(self, state: Any) -> Picture | None:
        """Boards are drawn from the observation, a colour to a channel. Others use gymnax's own figure."""
        if len(self.observation_space.shape or ()) >= 2:
            state = jax.tree.map(jax.numpy.asarray, state)
            board = np.atleast_3d(self.env.observe(jax.random.key(0), state, None, self.params))
            top = ((board > 0) * np.arange(1, board.shape[-1] + 1)).max(axis=-1)
            colours = colormaps["tab10"]((top - 1) % 10, bytes=True)[..., :3]
            return np.where(top[..., None] > 0, colours, 0).astype(np.uint8)
        if not hasattr(self.env, "render"):
            return None
        from matplotlib import pyplot

        figure, _ = self.env.render(state, self.params)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        pyplot.close(figure)
        return np.asarray(canvas.buffer_rgba())[..., :3]


def make_gymnax(env_id: str, options: Mapping[str, Any]) -> GymnaxEnv:
    """Options that name one of the environment's parameters set it. The rest go to its constructor."""
    gymnax = import_extra("gymnax", "gymnax", "this back end")
    if env_id not in gymnax.registered_envs:
        raise unknown("gymnax environment", env_id, gymnax.registered_envs)
    names = {field.name for field in dataclasses.fields(gymnax.make(env_id)[1])}
    env, params = gymnax.make(env_id, **{key: value for key, value in options.items() if key not in names})
    return GymnaxEnv(env, params.replace(**{key: value for key, value in options.items() if key in names}))


def _as_gymnasium(space: Any) -> Any:
    match type(space).__name__:
        case "Discrete":
            return gym.Discrete(int(space.n))
        case "Box":
            low, high = (np.broadcast_to(np.float32(bound), space.shape) for bound in (space.low, space.high))
            if np.dtype(space.dtype).kind in "iu" and np.isfinite([low, high]).all():
                return gym.Box(low.astype(space.dtype), high.astype(space.dtype), dtype=space.dtype)
            return gym.Box(low, high)
        case "Dict":
            return gym.Dict({key: _as_gymnasium(inner) for key, inner in space.spaces.items()})
        case "Tuple":
            return gym.Tuple([_as_gymnasium(inner) for inner in space.spaces])
    return space
