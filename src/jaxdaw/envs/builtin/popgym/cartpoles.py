"""CartPole with half of its state hidden."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jaxtyping import Array, PRNGKeyArray

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.builtin.cartpole import CartPole, State
from jaxdaw.envs.options import require_count
from jaxdaw.errors import InputError

_WHOLE = CartPole()
_POSITIONS = slice(0, None, 2)
_VELOCITIES = slice(1, None, 2)


@dataclass(frozen=True)
class HiddenCartPole:
    """Balance the pole from only its positions or only its velocities, perhaps with noise."""

    shows: str = "position"
    max_episode_length: int = 200
    noise_sigma: float = 0.0
    action_space = _WHOLE.action_space
    action_names = _WHOLE.action_names

    def __post_init__(self) -> None:
        require_count("max_episode_length", self.max_episode_length, 2**30)
        if self.shows not in ("position", "velocity"):
            raise InputError(f"shows is {self.shows!r}, but must be position or velocity")
        if not isinstance(self.noise_sigma, int | float) or not self.noise_sigma >= 0:
            raise InputError(f"noise_sigma is {self.noise_sigma!r}, but must be a number from 0")

    @property
    def max_steps(self) -> int:
        return self.max_episode_length

    @property
    def observation_space(self) -> Box:
        return Box(_WHOLE.observation_space.low[self._shown], _WHOLE.observation_space.high[self._shown])

    @property
    def feature_names(self) -> tuple[str, ...]:
        return _WHOLE.feature_names[self._shown]

    @property
    def _shown(self) -> slice:
        return _VELOCITIES if self.shows == "velocity" else _POSITIONS

    def reset(self, key: PRNGKeyArray) -> tuple[State, Array]:
        start_key, noise_key = jax.random.split(key)
        state, _ = _WHOLE.reset(start_key)
        # As in POPGym, the first observation is of positions even where later ones are of velocities.
        return state, self._with_noise(noise_key, state[_POSITIONS])

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Array, float, Array]:
        state, _, _, fell = _WHOLE.step(key, state, action)
        return state, self._with_noise(key, state[self._shown]), 1 / self.max_episode_length, fell

    def draw(self, state: np.ndarray) -> Picture:
        return _WHOLE.draw(state)

    def _with_noise(self, key: PRNGKeyArray, shown: Array) -> Array:
        if not self.noise_sigma:
            return shown
        space = self.observation_space
        return jnp.clip(shown + self.noise_sigma * jax.random.normal(key, (2,)), space.low, space.high)
