import json
import shutil
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import gymnasium
import jax
import numpy as np
import optax
import pytest
from helpers import SMALL_DQN, SMALL_PPO, contents
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_envs import Counting

import jaxdaw


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    return jaxdaw.train("ppo/cartpole", steps=30_000, seed=3, seeds=2, out=tmp_path_factory.mktemp("run"))


def test_eval_prints_every_episode_and_writes_nothing(command):
    path = jaxdaw.train("ppo/cartpole", steps=1, seed=3, seeds=2).path
    before = contents(path)
    first, again, other = (
        json.loads(command("eval", path, "--episodes", 7, "--seed", seed, "--json")[1]) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert first["seeds"] == [3, 4] and np.shape(first["returns"]) == (2, 7) and first["returns"] == first["lengths"]
    assert all(ended for ended, length in zip(first["terminated"][0], first["lengths"][0], strict=True) if length < 500)
    greedy, sampled = (command("eval", path, "--episodes", 7, *flags)[1] for flags in ([], ["--stochastic"]))
    assert "std error" in greedy and greedy != sampled
    assert contents(path) == before


def test_a_policy_scores_the_same_in_gymnasium(cartpole):
    env, policy, returns = gymnasium.make("CartPole-v1"), cartpole.policy(seed=4), []
    for episode in range(40):
        (observation, _), total, ended = env.reset(seed=episode), 0, False
        policy.reset()
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, ended = total + reward, terminated or truncated
        returns.append(total)
    built_in, adapted = (cartpole.evaluate(40, env=env).returns[1] for env in (None, "gymnasium/CartPole-v1"))
    margin = 4 * np.std([returns, built_in]) * (2 / 40) ** 0.5 + 1
    assert np.mean(returns) > 150
    assert abs(np.mean(returns) - built_in.mean()) < margin and abs(adapted.mean() - built_in.mean()) < margin


def test_a_new_process_acts_alike_with_the_saved_statistics_and_imports_no_environment(cartpole):
    Path("my_task.py").write_text("from toy_envs import Counting as Task\nopen('imported', 'w').close()\n")
    jaxdaw.train("dqn", env="my_task:Task", agent=SMALL_DQN, steps=40, out="run")
    Path("imported").unlink()
    points = np.random.default_rng(0).normal(size=(5, 4)).tolist()
    script = f"""
import jaxdaw
jaxdaw.load("run").policy()([0.0])
print(jaxdaw.load({str(cartpole.path)!r}).policy(4).scores({points}).tolist())
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not Path("imported").exists()
    assert json.loads(printed) == cartpole.policy(4).scores(points).tolist()
    assert cartpole.policy(4)._policy.normaliser.moments[0].samples == cartpole.steps


def test_bad_requests_of_a_run_are_named(cartpole):
    for request, message in [
        (lambda: cartpole.policy(0), "trained 3 to 4"),
        (lambda: cartpole.policy()([1, 2]), r"shape \(2,\), but its space has \(4,\)"),
        (lambda: cartpole.policy()([np.nan] * 4), "NaN"),
        (lambda: cartpole.evaluate(0), "episodes is 0"),
        (lambda: cartpole.evaluate(env="Maze"), "spaces of Maze"),
        (lambda: cartpole.watch("config.yaml"), "must end in .gif"),
    ]:
        with pytest.raises(jaxdaw.InputError, match=message):
            request()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("env", [[], ["--env", "gymnasium/CartPole-v1"]])
def test_watch_writes_a_moving_gif(cartpole, command, env):
    config = shutil.copytree(cartpole.path, Path("run")) / "config.yaml"
    config.write_text(config.read_text().replace("eval_episode_steps: 1048576", "eval_episode_steps: 60"))
    assert command("watch", "run", "--seed", 4, "--out", "films/a.gif", *env)[:2] == (0, "films/a.gif\n")
    with Image.open("films/a.gif") as film:
        assert film.n_frames > 50


def test_python_objects_are_recorded_and_asked_for_again():
    def actor(spaces, outputs, key):
        return eqx.nn.MLP(1, outputs, 4, 1, key=key)

    objects = {"env": Counting, "actor": actor, "optimiser": optax.sgd(0.5)}
    with pytest.warns(jaxdaw.RunWarning, match="agent.actor.hidden has no effect: your own `actor`"):
        run = jaxdaw.train("ppo", agent=SMALL_PPO, steps=640, out="run", **objects)
    assert run.config.python_objects == ("actor", "env", "optimiser")
    assert run.summary["eval_return"] == [6]
    for request, wanted in [
        (lambda: jaxdaw.resume("run", env=Counting), "actor=..., optimiser=..."),
        (lambda: jaxdaw.train("run/config.yaml"), "actor=..., env=..., optimiser=..."),
        (lambda: jaxdaw.load("run").policy(), "actor=..."),
        (lambda: jaxdaw.load("run", actor=actor).evaluate(), "env=..."),
        (run.watch, "Counting cannot draw"),
    ]:
        with pytest.raises(jaxdaw.InputError, match=wanted):
            request()
    assert jaxdaw.load("run", actor=actor).policy()([0.0]) == 0


def test_the_maze_writes_its_pictures_and_tensorboard_reads_back():
    options = {"steps": 400, "log_steps": 100, "eval_steps": 200, "eval_episodes": 1, "eval_episode_steps": 20}
    run = jaxdaw.train("dqn", env="Maze", agent=SMALL_DQN, tensorboard=True, out="run", **options)
    assert run.summary["own"] == {} and run.summary["reached_goal"] == run.summary["reached_goal_count"] == [0]
    for name in ("greedy_policy", "greedy_actions_map"):
        with Image.open(f"run/outputs/{name}-0.png") as picture:
            assert picture.size == (500, 536)

    events = EventAccumulator("run/tensorboard/seed-0", {"images": 0, "histograms": 0}).Reload()

    def series(tag):
        return {event.step: event.value for event in events.Scalars(tag)}

    for name in ("loss/mean", "train/epsilon"):
        assert series(name) == pytest.approx(
            {row["step"]: row[name.replace("train/", "").replace("/mean", "")] for row in run.metrics()}, 1e-4
        )
    for name in ("reward", "loss"):
        # Later, the agent may stand against a wall, where the reward has no spread.
        low, middle, high, spread = (series(f"{name}/{kind}")[100] for kind in ("min", "median", "max", "std"))
        assert low <= middle <= high and 0 < spread < high - low
    assert -1 < series("reward/mean")[100] < -0.8
    assert series("reached_goal") == series("reached_goal_count") == {200: 0, 400: 0}
    assert series("eval/length_mean") == {200: 20, 400: 20}
    assert [event.histogram_value.num for event in events.Histograms("reward_dist")] == [50] * 4
    assert [[event.step for event in events.Images(tag)] for tag in ("greedy_policy", "greedy_actions_map")] == [
        [200, 400],
        [400],
    ]
    settings = events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert b"agent.replay.capacity" in settings and b"Maze" in settings


def test_64_bit_mode_can_act_but_not_train(cartpole):
    point = [0, 0, 0.1, 1]
    with jax.enable_x64(True):
        assert jaxdaw.load(cartpole.path).policy()(point) == 1
        with pytest.raises(jaxdaw.InputError, match="64-bit mode"):
            jaxdaw.train("dqn/maze")
