"""Adapts gymnax's environments, MinAtar and bsuite among them, to the `Environment` protocol."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces as gym
from jaxtyping import Array, PRNGKeyArray

from jaxdaw.core.outputs import Picture
from jaxdaw.core.spaces import MASK_KEY, Spaces
from jaxdaw.envs.host.masks import TURN_OFF
from jaxdaw.envs.problems import EnvProblem
from jaxdaw.errors import InputError, import_extra, unknown


class GymnaxEnv:
    """A gymnax environment. It is called beneath gymnax's own restarts, so that no final observation is lost."""

    def __init__(self, env: Any, params: Any = None) -> None:
        if not hasattr(env, "is_truncated"):
            raise InputError("this gymnax cannot tell time limits from ends: pip install 'gymnax>=1.0.1'")
        if not hasattr(type(env), "step_env"):
            raise InputError("it is a gymnax wrapper. Pass the environment inside, or write a JAX environment")
        self.env = env
        self.params = env.default_params if params is None else params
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
        """Draws a board from the observation, with a colour for each channel. Other tasks use gymnax's own figure."""
        if len(self.observation_space.shape or ()) >= 2:
            return self._draw_board(state)
        if hasattr(self.env, "render"):
            return self._draw_figure(state)
        return None

    def _draw_board(self, state: Any) -> Picture:
        from matplotlib import colormaps  # Matplotlib is slow to import, and only pictures need it.

        state = jax.tree.map(jax.numpy.asarray, state)
        board = np.atleast_3d(self.env.observe(jax.random.key(0), state, None, self.params))
        channel_numbers = np.arange(1, board.shape[-1] + 1)
        top = np.where(board > 0, channel_numbers, 0).max(axis=-1)
        colours = colormaps["tab10"]((top - 1) % 10, bytes=True)[..., :3]
        return np.where(top[..., None] > 0, colours, 0).astype(np.uint8)

    def _draw_figure(self, state: Any) -> Picture:
        from matplotlib import pyplot
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        figure, _ = self.env.render(state, self.params)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        pyplot.close(figure)
        return np.asarray(canvas.buffer_rgba())[..., :3]


def make_gymnax(env_id: str, options: Mapping[str, Any]) -> GymnaxEnv:
    """Makes a registered environment. Options that name one of its parameters set it. The rest go to `gymnax.make`."""
    gymnax = import_extra("gymnax", "gymnax", "this back end")
    if env_id not in gymnax.registered_envs:
        raise unknown("gymnax environment", env_id, gymnax.registered_envs)
    _, default_params = gymnax.make(env_id)
    param_names = {field.name for field in dataclasses.fields(default_params)}
    for_params = {key: value for key, value in options.items() if key in param_names}
    for_make = {key: value for key, value in options.items() if key not in param_names}
    env, params = gymnax.make(env_id, **for_make)
    return GymnaxEnv(env, params.replace(**for_params))


def unread_mask_problems(adapter: GymnaxEnv, spaces: Spaces) -> list[EnvProblem]:
    """Reports a mask among the members, the state or the `info` of a gymnax environment, where none is read."""
    env = adapter.env
    if type(env).__module__.startswith("gymnax."):  # The package's own environments have no masks.
        return []

    def first_state_and_info() -> Any:
        key = jax.random.key(0)
        _, state = env.reset_env(key, adapter.params)
        action = spaces.action.from_agent(spaces.blank_action())
        _, state, _, _, info = env.step_env(key, state, action, adapter.params)
        return state, info

    names = dir(env)
    with contextlib.suppress(Exception):  # `check_shapes` explains a step that cannot be traced.
        leaves = jax.tree.leaves_with_path(jax.eval_shape(first_state_and_info))
        names += [jax.tree_util.keystr(path) for path, _ in leaves]
    if any(MASK_KEY in name for name in names):
        text = "a gymnax environment's action mask is read only from a Dict observation's action_mask"
        return [EnvProblem(f"{text}. Put it there, {TURN_OFF}", fatal=True)]
    return []


def _as_gymnasium(space: Any) -> Any:
    match type(space).__name__:
        case "Discrete":
            return gym.Discrete(int(space.n))
        case "Box":
            low = np.broadcast_to(np.float32(space.low), space.shape)
            high = np.broadcast_to(np.float32(space.high), space.shape)
            if np.dtype(space.dtype).kind in "iu" and np.isfinite([low, high]).all():
                return gym.Box(low.astype(space.dtype), high.astype(space.dtype), dtype=space.dtype)
            return gym.Box(low, high)
        case "Dict":
            return gym.Dict({key: _as_gymnasium(inner) for key, inner in space.spaces.items()})
        case "Tuple":
            return gym.Tuple([_as_gymnasium(inner) for inner in space.spaces])
    return space
