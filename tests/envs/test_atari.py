import ale_py
import gymnasium
import numpy as np
import pytest

import jaxdaw
from jaxdaw.envs.atari.single import Atari
from jaxdaw.envs.registry import open_env


def resized(grey):
    """The antialiased bilinear filter, from its formula."""
    for size, axis in ((84, 1), (84, 0)):
        scale, places = grey.shape[axis] / size, np.arange(grey.shape[axis]) + 0.5
        weights = np.maximum(0, 1 - np.abs(places - (np.arange(size)[:, None] + 0.5) * scale) / scale)
        weights /= weights.sum(axis=1, keepdims=True)
        grey = np.round(grey @ weights.T if axis else weights @ grey)
    return grey


def test_a_whole_game_matches_the_bare_emulator():
    gymnasium.register_envs(ale_py)
    ours = open_env("atari/space_invaders").make()
    bare = gymnasium.make("ALE/SpaceInvaders-v5", frameskip=1, repeat_action_probability=0).unwrapped
    stack, _ = ours.reset(seed=1)
    bare.reset(seed=0)
    bare.ale.restoreState(ours._ale.cloneState())
    assert 1 <= ours._ale.getEpisodeFrameNumber() <= 30 and stack[..., 0].any() and not stack[..., 1:].any()
    rng, ended, rewards, lives = np.random.default_rng(0), False, [], set()
    while not ended:
        action, before = rng.integers(6), stack
        stack, reward, ended, _, info = ours.step(action)
        had, frames = bare.ale.lives(), [bare.step(action) for _ in range(4)]
        assert info["lost_life"] == (frames[-1][4]["lives"] < had)
        assert (reward, ended) == (sum(frame[1] for frame in frames), frames[-1][2])
        rewards, lives = [*rewards, reward], lives | {info["lives"]}
        newest = min(len(rewards), 3)
        assert (stack[..., :newest] == before[..., int(len(rewards) > 3) :][..., :newest]).all()
        if not ended and len(rewards) % 20 < 4:
            grey = np.floor(np.maximum(frames[2][0], frames[3][0]) @ [0.299, 0.587, 0.114])
            assert np.abs(stack[..., newest] - resized(grey)).max() <= 1
    assert max(rewards) > 1 and lives >= {1, 2, 3}


def test_the_cap_truncates_and_a_seed_repeats_sticky_play():
    env, games = open_env("atari/Pong", {"max_steps": 40, "sticky": 0.25, "stack": 1}).make(), []
    for seed in (3, 3, 4):
        env.reset(seed=seed)
        steps = [env.step(2 + step % 2) for step in range(40)]
        assert [step[2:4] for step in steps] == [(False, False)] * 39 + [(False, True)]
        games.append(np.stack([step[0] for step in steps]).tobytes())
    assert games[0] == games[1] != games[2]


def test_a_game_without_a_no_op_of_its_own_still_starts_idle():
    env = Atari("backgammon")
    env.reset(seed=0)
    frames, started = env._ale.getEpisodeFrameNumber(), env._ale.getRAM().copy()
    env._ale.loadROM(env._rom), env._ale.reset_game()
    for _ in range(frames - env._ale.getEpisodeFrameNumber()):
        env._ale.act(ale_py.Action.NOOP)
    assert "noop" not in env.action_names and (env._ale.getRAM() == started).all()


def test_an_unknown_game_gets_the_nearest():
    with pytest.raises(jaxdaw.InputError, match="Did you mean 'breakout'"):
        open_env("atari/Brakeout")
    with pytest.raises(jaxdaw.InputError, match="no mode for one player"):
        open_env("atari/MazeCraze")
