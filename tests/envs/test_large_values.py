"""A feature that float32 cannot tell apart is refused, in an environment and in a log."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import jaxdaw
from jaxdaw.core.resolution import is_too_fine
from jaxdaw.envs.large_values import compiled_large_value_problems
from jaxdaw.envs.registry import open_env

NOW = 1.8e9


@pytest.mark.parametrize(
    ("start", "stride", "too_fine"),
    [(NOW, 1, True), (NOW, 60, True), (-NOW, 1, True), (NOW, 900, False), (NOW, 0, False), (21, 1e-9, False)],
)
def test_only_a_large_feature_with_fine_changes_is_too_fine(start, stride, too_fine):
    assert is_too_fine(start + stride * np.arange(50)) == too_fine


class Clocked(gymnasium.Env):
    observation_space, action_space = Box(0, np.inf, (2,), np.float64), Discrete(2)

    def __init__(self, stride=1):
        self.stride = stride

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ticks = 0
        return np.array([0.5, NOW]), {}

    def step(self, action):
        self.ticks += 1
        return np.array([0.5, NOW + self.stride * self.ticks]), 0.0, self.ticks == 10, False, {}


def test_an_environment_with_a_unix_time_in_seconds_is_refused():
    with pytest.raises(jaxdaw.InputError, match=r"observation\[1\], at 18000000.*float32.*Subtract"):
        jaxdaw.train("ppo", env=Clocked, steps=1)
    assert not open_env(lambda: Clocked(3600)).problems


class CompiledClock:
    observation_space, action_space, max_steps = Box(0, np.inf, (1,)), Discrete(2), 10

    def __init__(self, stride=1, dtype=jnp.float32):
        self.stride, self.dtype = stride, dtype

    def reset(self, key):
        return jnp.int32(NOW), jnp.full(1, NOW, self.dtype)

    def step(self, key, time, action):
        time += self.stride
        return time, jnp.full(1, time, self.dtype), 0.0, False


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.int32])
def test_a_jax_environment_with_a_unix_time_in_seconds_is_refused(dtype):
    with pytest.raises(jaxdaw.InputError, match=r"observation\[0\], at 18000000.*float32.*Subtract"):
        jaxdaw.train("ppo", env=CompiledClock(1, dtype), steps=1)


def test_a_jax_environment_with_a_unix_time_in_hours_is_not():
    assert not compiled_large_value_problems(open_env(CompiledClock(3600)))


def test_a_log_with_such_a_feature_is_refused(tmp_path):
    rows = [f"{row // 10},{NOW + row % 10},{row % 2},0,{int(row % 10 == 9)}" for row in range(60)]
    log = tmp_path / "log.csv"
    log.write_text("\n".join(["episode,meter,action,reward,truncated", *rows]))
    with pytest.raises(jaxdaw.InputError, match=r"meter.*float32.*--columns\.features"):
        jaxdaw.train("bc", data=log, steps=1, columns={"features": ["meter"]})
