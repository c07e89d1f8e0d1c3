import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import Counting, HostCounting

import jaxdaw
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import open_env


def changed(base, **members):
    return type("Mine", (base,), members)


def stepping(function):
    return changed(Counting, step=lambda self, key, count, action: function(count, action))


ONE = jnp.ones(1)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (type("Mine", (), {}), "lacks observation_space and action_space and reset and step"),
        (changed(Counting, max_steps=2.5), "max_steps is 2.5"),
        (changed(Counting, reset=lambda self, key: ONE), r"reset\(key\) must return \(state, observation\)"),
        (changed(Counting, action_mask=lambda self, state: jnp.ones(5)), "mask has 5 flags, but there are 2"),
        (stepping(lambda n, a: (n, ONE, 1.0, False, False, {})), "must return .state, observation, reward, termin"),
        (stepping(lambda n, a: (n, ONE, 1.0 if a else 0.0, False)), "cannot be compiled.*jnp.where"),
        (stepping(lambda n, a: (n + 0.5, ONE, 1.0, False)), r"state is int32\[\] after reset, but float32"),
        (stepping(lambda n, a: (n, jnp.ones(2), 1.0, False)), r"shape \(2,\), but its space has \(1,\)"),
        (stepping(lambda n, a: (n, ONE, ONE, False)), "reward must be a scalar"),
        (stepping(lambda n, a: (n, ONE, 1.0, 0.0)), "terminated must be a bool"),
        (stepping(lambda n, a: (n + 1, ONE, 1 / (1.0 - n), False)), "reward is not finite at step 2"),
        (stepping(lambda n, a: (n + 1, 2 * ONE * n, 1.0, False)), "observation leaves its space at step 3"),
    ],
)
def test_the_checker_says_what_is_wrong(env, message):
    with pytest.raises(jaxdaw.InputError, match=f"environment Mine: .*{message}"):
        jaxdaw.check_env(env)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"observation_space": spaces.Text(5)}, "observation space is Text"),
        ({"observation_space": spaces.Dict(a=spaces.Sequence(spaces.Discrete(2)))}, r"\['a'\] space is Sequence"),
        ({"observation_space": spaces.Graph(spaces.Discrete(2), None)}, "space is Graph"),
        ({"observation_space": spaces.Discrete(10**9)}, "too large to one-hot encode"),
        ({"action_space": spaces.Tuple([spaces.Discrete(2)])}, "action space is Tuple"),
        ({"action_space": spaces.MultiBinary(20)}, "1,048,576, over the limit"),
        ({"action_space": spaces.Box(0, 1)}, "Q-learning needs discrete actions"),
    ],
)
def test_unsupported_spaces_are_refused_by_name(members, message, tmp_path):
    with pytest.raises(jaxdaw.InputError, match=message):
        jaxdaw.train("dqn", env=changed(HostCounting, **members))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("CartPol-v1", {}, "Did you mean 'CartPole-v1'"),
        ("gymnax/Breakout", {}, "Did you mean 'Breakout-MinAtar'"),
        ("no_such_module:Thing-v0", {}, "No module named 'no_such_module'"),
        ("Maze", {"layuot": 1}, "Did you mean 'layout'"),
        ("Maze", {"actions": 1}, "actions is 1, but must be at least 2"),
        ("FrozenLake-v1", {"slipery": True}, "slipery"),
        (HostCounting(), {}, "function that makes it"),
        (lambda one=HostCounting(): one, {}, "the same one each time"),  # noqa: B008
        (lambda: gymnasium.make_vec("CartPole-v1"), {}, "vector environment"),
    ],
)
def test_bad_environments_are_named(source, options, message):
    with pytest.raises(jaxdaw.InputError, match=message):
        open_env(source, options)


def test_a_member_that_is_nearly_a_hook_gets_a_warning_and_may_be_a_helper():
    class Mine(Counting):
        def truncate(self, count):
            return jnp.minimum(count, 3)

        def step(self, key, count, action):
            return super().step(key, self.truncate(count), action)

    with pytest.warns(jaxdaw.RunWarning, match="Mine has `truncate`.*Did you mean `truncated`"):
        assert open_env(Mine).name == "Mine"


def test_a_choice_outside_its_space_is_an_error():
    env = open_env(changed(HostCounting, observation_space=spaces.Discrete(3), reset=lambda *_, **__: (3, {})))
    with pytest.raises(jaxdaw.EnvError, match="observation is outside its space"):
        SyncVectorEnv(env, 1).reset([0])


@pytest.mark.parametrize(
    "space", [spaces.Box(-0.1, 0.1, dtype=float), spaces.Box(0, np.inf), spaces.Box(-3, 4, dtype=int)]
)
def test_saturated_actions_stay_inside_their_space(space):
    action_space = open_env(changed(HostCounting, action_space=space)).spaces.action
    for action in action_space.from_agent(jnp.array([[-50.0], [50.0], [np.nan]])):
        assert space.contains(np.asarray(action).astype(space.dtype))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": 3e-4}, "must be a function.*optimiser.learning_rate"),
        ({"optimiser": "sgd"}, "must be an Optax optimiser.*optimiser.kind"),
        ({"env_options": {"layout": {1: 2}}}, "env_options.layout is {1: 2}, but a run can store only"),
    ],
)
def test_keywords_of_the_wrong_kind_point_to_the_setting(options, message, tmp_path):
    with pytest.raises(jaxdaw.InputError, match=message):
        jaxdaw.train("dqn/maze", **options)
    assert not list(tmp_path.iterdir())
