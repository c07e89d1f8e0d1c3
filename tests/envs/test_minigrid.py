import gymnasium
import numpy as np
import pytest
from minigrid.wrappers import OneHotPartialObsWrapper, ViewSizeWrapper

import jaxdaw
from jaxdaw.envs.registry import open_env


@pytest.mark.parametrize(
    ("name", "channels", "actions"),
    [
        ("Empty-Random-6x6", [0, 1, 2, 8], [0, 1, 2]),
        ("LavaGapS5", [0, 1, 2, 8, 9], [0, 1, 2]),
        ("DistShift1", [0, 1, 2, 8, 9], [0, 1, 2]),
        ("DoorKey-5x5", [0, 1, 2, 4, 5, 8, 17, 18, 19], [0, 1, 2, 3, 5]),
        ("GoToDoor-5x5", [0, 1, 2, 4, 8, 11, 12, 13, 14, 15, 16], [0, 1, 2, 6]),
        ("KeyCorridorS3R1", list(range(20)), list(range(7))),
    ],
)
def test_the_encoding_is_the_papers(name, channels, actions):
    source = open_env(f"MiniGrid-{name}-v0")
    ours, theirs = source.make(), OneHotPartialObsWrapper(ViewSizeWrapper(gymnasium.make(source.name), 3))
    assert ours.action_space.n == len(actions)
    ended, rng = True, np.random.default_rng(0)
    for step in range(400):
        if ended:
            ours.reset(seed=step), theirs.reset(seed=step)
        action = rng.integers(len(actions))
        (seen, *rest), (expected, *their_rest) = ours.step(action), theirs.step(actions[action])
        assert rest == their_rest and seen.tolist() == (2.0 * expected["image"][..., channels] - 1).ravel().tolist()
        assert all((seen[list(group)] == 1).sum() <= 1 for group in source.spaces.one_hot_groups)
        ended = rest[1] or rest[2]


def test_cells_are_named_from_the_agents_side():
    """The agent starts in the top left corner, facing east."""
    source = open_env("MiniGrid-Empty-5x5-v0")
    seen = source.make().reset(seed=0)[0]
    true = {name for name, flag in zip(source.spaces.feature_names, seen, strict=True) if flag == 1}
    assert {"left is wall", "ahead_2_left is wall", "ahead is empty", "right is empty", "here is empty"} < true
    assert open_env("MiniGrid-Empty-5x5-v0", {"view_size": 5}).spaces.observation[0].shape == (100,)


def test_a_roaming_goal_is_somewhere_new():
    env, places = open_env("MiniGrid-DistShift4-v0").make(), set()
    for seed in range(9):
        env.reset(seed=seed)
        (place,) = np.flatnonzero(env.unwrapped.grid.encode()[..., 0] == 8)
        places.add(place)
    assert len(places) > 4


def test_gymnasiums_own_tasks_have_names_unless_a_wrapper_changes_them():
    for name in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"):
        ours, theirs = open_env(name).spaces, open_env(f"gymnasium/{name}").spaces
        assert (ours.feature_names, ours.action_names) == (theirs.feature_names, theirs.action_names)
    spaces = open_env(lambda: gymnasium.wrappers.TimeAwareObservation(gymnasium.make("CartPole-v1"))).spaces
    assert (spaces.feature_names, spaces.action_names) == ((), ("push_left", "push_right"))


def test_bad_requests_are_refused():
    with pytest.raises(jaxdaw.InputError, match="view_size is 4"):
        open_env("MiniGrid-Empty-5x5-v0", {"view_size": 4})
    with pytest.raises(jaxdaw.InputError, match="Did you mean 'MiniGrid-DoorKey-5x5-v0'"):
        open_env("MiniGrid-DoorKey-5x5")
