import contextlib
import itertools
import random
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.classic_control import CartPoleEnv
from helpers import SMALL_DQN, checkpoints, same, trained
from toy_envs import Counting, Faulty, HostCounting

import jaxdaw
from jaxdaw.core.keys import Stream
from jaxdaw.envs.host.placement import Placement
from jaxdaw.envs.registry import open_env
from jaxdaw.runs.evaluation.episode import play_episode
from jaxdaw.runs.evaluation.evaluator import Evaluator
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.objects import read_request
from jaxdaw.runs.task import as_trained

STORED = Path(__file__).parents[1] / "promises/stored_runs/format-1"


def planned(env, preset="ppo", **options):
    return make_plan(*read_request(preset, {"env": env, **options})).task.env


def counted(env):
    """The observation, reward and score of each of three steps."""
    with contextlib.closing(Placement(env, 0).open(1)) as copy:
        copy.reset([0])
        steps = (copy.move(np.zeros(1, int), np.ones(1, bool)).reached for _ in range(3))
        return np.array([(x.observation[0].ravel()[-1], x.reward[0], copy.scores()[0]) for x in steps]).T.tolist()


def usual_stack(env):
    env = wrappers.TransformObservation(wrappers.NormalizeObservation(env), lambda x: x.clip(-2, 2), None)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -0.5, 0.5))


@pytest.mark.parametrize(
    ("wrap", "message", "rewards", "scores"),
    [
        (wrappers.NormalizeObservation, "is bypassed", [1, 2, 3], [1, 2, 3]),
        (lambda x: wrappers.FrameStackObservation(wrappers.NormalizeObservation(x), 2), "bypassed", *[[1, 2, 3]] * 2),
        (lambda env: wrappers.ClipReward(env, -1, 1), "rewards of ClipReward", [1, 1, 1], [1, 2, 3]),
        (lambda env: wrappers.TransformReward(env, lambda x: x / 2), "rewards beneath", [0.5, 1, 1.5], [1, 2, 3]),
        (usual_stack, "bypassed|TransformReward and NormalizeReward", [0.5] * 3, [1, 2, 3]),
    ],
)
def test_wrappers_leave_observations_raw_and_scores_true(wrap, message, rewards, scores):
    with pytest.warns(jaxdaw.RunWarning, match=message):
        assert counted(planned(lambda: wrap(HostCounting()))) == [[1, 2, 3], rewards, scores]


def test_a_wrapper_that_sets_a_task_is_scored():
    negated = planned(lambda: wrappers.TransformReward(HostCounting(), lambda reward: -reward))
    assert counted(negated) == [[1, 2, 3], [-1, -2, -3], [-1, -2, -3]]


def test_an_older_run_keeps_its_wrappers():
    env = open_env(lambda: usual_stack(HostCounting()))
    with pytest.warns(jaxdaw.RunWarning, match="goes on with them as it was trained"):
        observations, _, scores = counted(as_trained(env, env.spaces.under_rules(1)))
    assert max(observations) < 2 and scores == [0.5] * 3


def test_statistics_that_cannot_be_done_without_are_refused():
    with pytest.raises(jaxdaw.InputError, match="TransformObservation relies on them"):
        planned(lambda: wrappers.TransformObservation(wrappers.NormalizeObservation(HostCounting()), np.tanh, None))
    with pytest.raises(jaxdaw.InputError, match="policy reads the reward"):
        planned(lambda: wrappers.NormalizeReward(HostCounting()), "r2d2")


def test_a_score_is_that_of_the_bare_environment_and_of_fresh_copies():
    class Drifting(gymnasium.ObservationWrapper):
        drift = 0

        def observation(self, observation):
            self.drift += 0.01
            return observation + self.drift

    policy = jaxdaw.load(STORED / "ppo").contents.weights(0, "main")

    def returns(wrap):
        with contextlib.closing(Evaluator(open_env(lambda: wrap(CartPoleEnv())), 2, 50)) as evaluator:
            return [evaluator(policy, 0, Stream.PLAY).returns.tolist() for _ in range(2)]

    assert returns(usual_stack) == returns(lambda env: env)
    first, second = returns(Drifting)
    assert first == second
    with pytest.warns(jaxdaw.RunWarning, match="Drifting changes an observation differently each time"):
        planned(lambda: Drifting(HostCounting()))


class Licensed(CartPoleEnv):
    taken = False

    def __init__(self):
        if Licensed.taken:
            raise RuntimeError("the licence is in use")
        super().__init__()
        Licensed.taken = True

    def close(self):
        Licensed.taken = False


class Unrepeatable(Licensed):
    def reset(self, *, seed=None, options=None):
        return super().reset()


def test_a_simulator_with_one_licence_trains_and_evaluation_changes_nothing():
    with pytest.raises(jaxdaw.InputError, match=r"Only one copy.*licence is in use.*--agent\.envs 1"):
        jaxdaw.train("dqn", env=Licensed, agent=SMALL_DQN)
    with pytest.raises(jaxdaw.InputError, match=r"--agent\.teacher\.envs 1"):
        jaxdaw.train("distil", env=Licensed)
    options = {"agent": SMALL_DQN | {"envs": 1}, "steps": 90, "eval_episodes": 2, "eval_episode_steps": 30}
    often, once = (jaxdaw.train("dqn", env=Licensed, eval_steps=n, out=str(n), **options) for n in (7, 90))
    assert len(often.evaluations()) == 13 and same(trained("7"), trained("90"))
    assert once.evaluate(3).returns.shape == (1, 3) and once.watch().exists()
    assert jaxdaw.train("dqn", env=Unrepeatable, eval_steps=7, **options).summary["finished"]
    assert not Licensed.taken


def drawing(draw):
    return type("Mine", (HostCounting,), {"step": lambda self, action: (self.shown, draw(self), False, False, {})})


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (drawing(lambda self: np.random.random()), "global generator `np.random`.*equal seeds"),
        (drawing(lambda self: random.random()), "global generator `random`"),
        (drawing(lambda self: np.random.default_rng().random()), "two copies differ between equal seeds at step 1"),
        (drawing(lambda self: self.np_random.random()), r"super\(\)\.reset\(seed=seed\)"),
        (
            drawing(lambda self: next(vars(self).setdefault("age", itertools.count()))),
            "state that reset does not clear",
        ),
        (drawing(lambda self: np.nan), "reward is NaN"),
        (drawing(lambda self: self.shown.fill(4) or 0.0), "observation leaves its space at step 1"),
        (type("Mine", (Counting,), {"reset": lambda *_: (jnp.int32(0), np.random.rand(1))}), "global generator"),
    ],
)
def test_the_checker_finds_what_the_seed_does_not_set(env, message):
    with pytest.raises(jaxdaw.InputError, match=f"environment Mine: .*{message}"):
        jaxdaw.check_env(env, steps=5)


@pytest.mark.parametrize("env", ["gymnasium/Pendulum-v1", "Taxi-v4", "Blackjack-v1", "MiniGrid-Empty-5x5-v0", Licensed])
def test_the_checker_passes_sound_gymnasium_environments(env):
    assert jaxdaw.check_env(env, steps=50) is None


@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
def test_an_exit_is_a_failure_like_any_other(method):
    def leave(self, *arguments, **keywords):
        return sys.exit(0) if Path("broken").exists() else getattr(HostCounting, method)(self, *arguments, **keywords)

    leaving = type("Mine", (HostCounting,), {method: leave, "close": lambda self: sys.exit(0)})
    env = open_env(leaving)
    Path("broken").touch()
    with pytest.raises(jaxdaw.EnvError, match=r"sys\.exit\(0\)"):
        counted(env)
    with pytest.raises(jaxdaw.InputError, match=r"sys\.exit\(0\)"):
        jaxdaw.check_env(leaving)


def test_a_worker_reports_scores_and_an_exit():
    def make():
        return wrappers.ClipReward(Faulty("exits"), 0, 0.5)

    Path("broken").touch()
    with contextlib.closing(Placement(open_env(make), workers=1).open(1)) as copy:
        copy.reset([0])
        for _ in range(19):
            assert (copy.step(np.zeros(1, int), False).reached.reward, copy.scores()) == (0.5, 1)
        with pytest.raises(jaxdaw.EnvError, match=r"sys\.exit"):
            copy.step(np.zeros(1, int), False)


def test_an_exit_in_a_step_leaves_a_checkpoint():
    Path("broken").touch()
    options = {"env_options": {"fault": "exits"}, "eval_episodes": 1, "eval_steps": 60}
    with pytest.raises(jaxdaw.EnvError, match=r"failed at step 40: .*sys\.exit\(None\)"):
        jaxdaw.train("dqn", env="Faulty-v0", agent=SMALL_DQN, steps=60, out="run", **options)
    assert [path.name for path in checkpoints("run")] == ["38"]


def test_ids_that_a_package_registers_open_and_evaluation_stays_on_its_device():
    """In a new process, which has imported neither package and has two devices."""
    script = f"""
import sys, jax
jax.config.update("jax_num_cpu_devices", 2)
import jaxdaw
from jaxdaw.envs.registry import open_env
from jaxdaw.runs.evaluation import evaluator

sys.modules["ale_py"] = None
for name in ("ALE/Pong-v5", "Pong-v4", "PongNoFrameskip-v4"):
    try:
        open_env(name)
    except jaxdaw.InputError as error:
        print("jaxdaw[atari]" in str(error))
del sys.modules["ale_py"]
print(open_env("ALE/Pong-v5").spaces.action.sizes, open_env("Pong-v4").spaces.action.sizes)

play = evaluator._play_seeded
evaluator._play_seeded = lambda *args, **kw: print((found := play(*args, **kw)).sums.device.id) or found
policy = jaxdaw.load({str(STORED / "ppo")!r}).contents.weights(0, "main")
evaluator.Evaluator(open_env("CartPole-v1"), 1, 5, device=jax.devices()[1])(policy, 0, 2)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout.splitlines() == ["True"] * 3 + ["(6,) (6,)", "1"], printed.stderr


@pytest.mark.parametrize("env", ["popgym-PositionOnlyPendulumMedium-v0", "popgym-NoisyPositionOnlyCartPoleHard-v0"])
def test_an_environment_that_takes_no_render_mode_can_still_draw(env):
    policy = jaxdaw.load(STORED / "ppo").contents.weights(0, "main")
    with contextlib.closing(play_episode(open_env(env), policy, 0)) as moments:
        assert next(moments).draw().std() > 0
