import contextlib

import ale_py
import gymnasium
import jax
import numpy as np
import pytest

import jaxdaw
from jaxdaw.envs.host.placement import Placement
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import open_env, with_info


def test_episode_ends_rewards_lives_and_screens_match_gymnasiums_single_environment():
    gymnasium.register_envs(ale_py)
    ours = open_env("atari-fast/Breakout").make(render_mode="rgb_array")
    bare = gymnasium.make("ALE/Breakout-v5", frameskip=1, repeat_action_probability=0).unwrapped
    start = ours._copies[0].emulators.reset
    no_ops = start(seed=np.random.default_rng(3).integers(2**31, size=1))[1]["episode_frame_number"][0]
    (stack, _), _ = ours.reset(seed=3), bare.reset(seed=0)
    bare.ale.reset_game()
    for _ in range(no_ops):
        bare.step(0)
    assert stack.shape == (42, 42, 4) and stack[..., 0].any() and not stack[..., 1:].any()
    rng, ended, total, lost = np.random.default_rng(0), False, 0, 0
    while not ended:
        action, had = rng.integers(4), bare.ale.lives()
        _, reward, ended, truncated, info = ours.step(action)
        frames = [bare.step(action) for _ in range(4)]
        assert (reward, ended, truncated) == (sum(frame[1] for frame in frames), frames[-1][2], False)
        assert info == {"lives": bare.ale.lives(), "lost_life": bare.ale.lives() < had}
        assert ended or (ours.render() == np.maximum(frames[2][0], frames[3][0])).all()
        total, lost = total + reward, lost + info["lost_life"]
    assert total > 0 and lost == 5


def test_many_copies_on_threads_play_as_single_ones_do():
    options = {"sticky": True, "flicker": 0.5, "stack": 2, "max_steps": 170, "threads": 2}
    env, games = with_info(open_env("atari-fast/Breakout", options), ("lives", "other")), []
    for copies in (Placement(env, 0).open(2), SyncVectorEnv(env, 2)):
        with contextlib.closing(copies):
            rng, _ = np.random.default_rng(0), copies.reset([7, 2**32 - 1])
            steps = [copies.step(rng.integers(4, size=2), cut=tick == 20) for tick in range(200)]
        games.append(jax.tree.map(lambda *each: np.stack(each), *steps))
    jax.tree.map(np.testing.assert_array_equal, *games)
    game = games[0]
    assert game.terminated.any() and game.truncated[21:].any() and game.truncated[20].all()
    assert (game.following.first == game.terminated | game.truncated).all()
    assert 0.45 < game.reached.observation[0][..., 1].any(axis=(2, 3)).mean() < 0.55


def test_flicker_blanks_whole_frames_of_the_single_emulator_too():
    env = open_env("atari/Pong", {"stack": 1, "flicker": 0.5}).make()
    env.reset(seed=0)
    lit = [env.step(0)[0].astype(bool).mean() for _ in range(100)]
    assert 35 < lit.count(0) < 65 and all(share == 0 or share > 0.9 for share in lit)


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        ("Brakeout", {}, "Did you mean 'breakout'"),
        ("Pong", {"stiky": 0.25}, "Did you mean 'sticky'"),
        ("Pong", {"threads": 0}, "threads is 0"),
        ("Pong", {"flicker": 1}, "flicker is 1"),
        ("Pong", {"height": 11}, "at least 12x12, but these are 11x42.*options height and width"),
    ],
)
def test_bad_input_is_refused_by_name(game, options, message):
    with pytest.raises(jaxdaw.InputError, match=message):
        jaxdaw.train("pqn/pong", f"atari-fast/{game}", env_options=options, steps=1, out="run")
