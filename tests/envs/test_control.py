import gymnasium
import jax
import numpy as np
import pytest
from helpers import close, quickly

from jaxdaw import check_env
from jaxdaw.envs.registry import open_env

TASKS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]
KEY = jax.random.key(0)


def pumping(task, observation, space):
    """Adds energy, so that the goals, walls and speed limits are all met."""
    direction = np.sign(observation[-1]) or 1
    return int(direction + 1) if task in TASKS[1:3] else space.high * direction if space.shape else space.sample()


@pytest.mark.parametrize("task", TASKS)
def test_each_step_matches_gymnasium(task):
    ours, theirs = open_env(task).env, gymnasium.make(task)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.max_steps == theirs.spec.max_episode_steps

    rows = []
    observation, _ = theirs.reset(seed=0)
    theirs.action_space.seed(0)
    for count in range(2000):
        action = pumping(task, observation, theirs.action_space) if count % 7 else theirs.action_space.sample()
        state = np.float32(theirs.unwrapped.state)
        observation, reward, terminated, truncated, _ = theirs.step(action)
        rows.append((state, action, observation, reward, terminated))
        if terminated or truncated:
            observation, _ = theirs.reset()
    states, actions, observations, rewards, terminations = map(np.array, zip(*rows, strict=True))
    _, *results = quickly(jax.vmap(ours.step, (None, 0, 0)))(KEY, states, actions)
    close(results[0], observations, 1e-4 if task == "Acrobot-v1" else 1e-5)
    close(results[1], rewards)
    assert (np.asarray(results[2]) == terminations).all()
    assert terminations.sum() > 2 or task == "Pendulum-v1"


@pytest.mark.parametrize("task", TASKS)
def test_starts_are_spread_as_in_gymnasium(task):
    theirs = gymnasium.make(task)
    expected = np.array([theirs.reset(seed=seed)[0] for seed in range(3000)])
    _, found = quickly(jax.vmap(open_env(task).env.reset))(jax.random.split(KEY, 3000))
    difference = np.quantile(found, [0, 0.25, 0.5, 0.75, 1], axis=0) - np.quantile(
        expected, [0, 0.25, 0.5, 0.75, 1], axis=0
    )
    assert (np.abs(difference) <= 0.06 * np.ptp(expected, axis=0)).all()


@pytest.mark.parametrize("task", [*TASKS, "Maze"])
def test_built_in_environments_pass_the_checker_and_draw_their_state(task):
    check_env(task)
    env = open_env(task).env
    assert len(env.feature_names) == env.observation_space.shape[0]
    assert len(env.action_names) == getattr(env.action_space, "n", 1)
    state = np.asarray(env.reset(KEY)[0])
    assert env.draw(state).dtype == np.uint8 and (env.draw(state) != env.draw(state + 0.1)).any()
