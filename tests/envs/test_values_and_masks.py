import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.wrappers import FlattenObservation, TimeLimit, TransformObservation
from helpers import quickly
from toy_envs import Counting, HostCounting

import jaxdaw
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import open_env
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.objects import read_request
from jaxdaw.runs.task import as_trained

BYTE, SHOWN, RAGGED = Box(0, 9, (1,), np.uint8), np.zeros(1, np.float32), MultiDiscrete([2, 3])


def host(first=(SHOWN, {}), later=(SHOWN, {}), **members):
    def step(self, action):
        return later[0], 0.0, False, False, later[1]

    usual = {"observation_space": HostCounting.observation_space, "action_space": HostCounting.action_space}
    methods = {"reset": lambda self, seed=None, options=None: first, "step": step}
    return type("Mine", (gymnasium.Env,), usual | methods | members)


def planned(env, **options):
    return make_plan(*read_request("ppo", {"env": env, **options})).task.env


def played(env):
    copy = SyncVectorEnv(env, 1)
    return copy.reset([0]), copy.step(np.zeros((1, *env.spaces.action.shape), int), False).reached


@pytest.mark.parametrize(
    ("space", "fits", "value"),
    [
        (BYTE, np.ones(1), np.float32([0.9])),
        (BYTE, [3], np.array([300])),
        (BYTE, np.ones(1, int), [-1]),
        (BYTE, np.ones(1), np.array([np.nan])),
        (Box(0, 1, (1,), bool), np.ones(1), np.array([0.5])),
        (Discrete(2), 1.0, 0.9),
        (MultiBinary(1), [True], np.array([0.9])),
        (Box(0, 255, (6, 6, 3), np.uint8), np.ones((6, 6, 3)), np.full((6, 6, 3), 0.9)),
    ],
)
def test_whole_numbers_are_never_cut_in_silence(space, fits, value):
    with pytest.raises(jaxdaw.InputError, match=r"observation holds .* but its space is .*float32"):
        planned(host((value, {}), observation_space=space))
    env = planned(host((fits, {}), (value, {}), observation_space=space))
    with pytest.raises(jaxdaw.EnvError, match="observation holds"):
        played(env)
    with pytest.warns(jaxdaw.RunWarning, match="is cut to"):
        played(as_trained(env, env.spaces.under_rules(1)))


def test_a_bright_image_may_lose_its_fractions():
    grey = np.full((6, 6, 3), 127.3), {}
    with pytest.warns(jaxdaw.RunWarning, match="is cut to uint8"):
        assert (
            played(planned(host(grey, grey, observation_space=Box(0, 255, (6, 6, 3), np.uint8))))[1][0][0].max() == 127
        )


@pytest.mark.parametrize(("space", "unit"), [(BYTE, np.float32([0.5])), (BYTE, np.int32([200])), (Discrete(3), 2)])
def test_a_jax_environment_is_stopped_by_a_value_that_does_not_fit(space, unit):
    class Mine(Counting):
        observation_space = space

        def reset(self, key):
            return jnp.int32(0), 0 * unit

        def step(self, key, count, action):
            return count + 1, count * 2 * unit + (count == 1) * unit, 1.0, False

    env, key = open_env(Mine), jax.random.key(0)
    move = quickly(env.move)
    state, first = move(key, env.reset(key)[0], jnp.zeros(1, int))
    assert first.reached.reward == 1 and np.isnan(move(key, state, jnp.zeros(1, int))[1].reached.reward)
    with pytest.raises(jaxdaw.InputError, match=r"only whole numbers of .* at step 2"):
        jaxdaw.check_env(Mine, steps=3)


FLAGS = [False, True, True, False, True]
PARTS = [[0, 1], [1, 0, 1]]


@pytest.mark.parametrize(
    "env",
    [
        host((SHOWN, {"action_mask": PARTS}), (SHOWN, {"action_mask": PARTS})),
        host((SHOWN, {"action_masks": FLAGS}), (SHOWN, {"action_masks": np.array(PARTS, object)})),
        host(step=lambda self, action: (SHOWN, 0.0, False, False, {"action_mask": tuple(FLAGS)})),
        host(later=(SHOWN, {"action_mask": FLAGS})),
        host(
            step=lambda self, action: setattr(self, "action_mask", FLAGS) or (SHOWN, 0.0, False, False, {}),
            action_mask=None,
        ),
        host(action_mask=lambda self: [np.int8(part) for part in PARTS]),
        host(action_masks=np.float32(FLAGS)),
        host(action_mask=property(lambda self: FLAGS)),
        host(*[({"action_masks": FLAGS}, {})] * 2, observation_space=Dict(action_masks=MultiBinary(5))),
        host(
            *[({"action_mask": PARTS}, {})] * 2,
            observation_space=Dict(action_mask=Tuple([MultiBinary(2), MultiBinary(3)])),
        ),
    ],
)
def test_a_mask_in_any_usual_form_is_honoured(env):
    env.action_space = RAGGED
    assert played(planned(lambda: TimeLimit(env(), 5)))[1].action_mask.tolist() == [FLAGS]


@pytest.mark.parametrize(
    "members",
    [
        {"action_masks": lambda self, state: [jnp.array(part) for part in PARTS]},
        {"action_mask": np.array(FLAGS)},
        {"info": lambda self, state: {"action_mask": jnp.array(FLAGS)}},
    ],
)
def test_so_is_a_jax_environments(members):
    step = {"action_space": RAGGED, "step": lambda self, key, count, action: (count, jnp.ones(1), 0.0, False)}
    assert planned(type("Mine", (Counting,), step | members)).reset(jax.random.key(0))[1].action_mask.tolist() == FLAGS


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (Discrete(3), [0, 2], "has 2 flags.*not a list of the allowed actions"),
        (Discrete(3), [0, 1, 2], "mask lists actions"),
        (Discrete(3), {0, 2}, "mask is a set"),
        (Discrete(3), [0, -np.inf, 0], "mask holds"),
        (RAGGED, PARTS[::-1], r"parts have \(3, 2\) flags"),
        (MultiBinary(3), [1, 0, 1], "two for each MultiBinary element"),
        (Box(0, 1, (2,)), [1, 0], "a Box of actions cannot be masked"),
    ],
)
def test_any_other_mask_is_refused_by_name(space, mask, message):
    env = host((SHOWN, {"action_mask": mask}), action_space=space)
    with pytest.raises(jaxdaw.InputError, match=f"{message}.*--action-masks false"):
        planned(env)
    assert not planned(env, action_masks=False).spaces.masked


@pytest.mark.parametrize(
    ("members", "use_masks", "expected"),
    [({}, True, 32), ({}, False, 0), ({"action_masks": False}, True, 0), ({"action_space": Box(0, 1)}, True, 0)],
)
def test_an_environment_is_stepped_ahead_of_a_run_only_to_look_for_a_mask(members, use_masks, expected):
    actions = []
    env = host(step=lambda self, action: actions.append(action) or (SHOWN, 0.0, False, False, {}), **members)
    open_env(env, use_masks=use_masks)
    assert len(actions) == expected


def test_a_mask_that_is_not_read_is_named():
    with pytest.raises(jaxdaw.EnvError, match="now has an action mask, but had none at the first reset"):
        played(planned(host(later=(SHOWN, {"action_mask": [1, 0]}), action_masks=False)))
    with pytest.warns(jaxdaw.RunWarning, match="`legal_actions`, which is not read as an action mask"):
        planned(host((SHOWN, {"legal_actions": [1]})))
    flat = host(({"action_mask": [1, 0]}, {}), observation_space=Dict(action_mask=MultiBinary(2)))
    for env in (host(action_mask=lambda self, state: [1, 0]), lambda: FlattenObservation(flat())):
        with pytest.warns(jaxdaw.RunWarning, match="`action_mask`, which is not read"):
            planned(env)
    assert not planned(host(action_mask=None, action_masks=True)).spaces.masked


@pytest.mark.parametrize("first", [np.zeros(1), np.zeros(2), (0, 1), {"a": 0, "b": 1}, None])
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TransformObservation(env, np.float32, None)])
def test_an_old_style_reset_is_named(first, wrap):
    with pytest.raises(jaxdaw.InputError, match=r"reset must return \(observation, info\)"):
        open_env(lambda: wrap(host(first)()))


def test_an_old_style_step_is_named():
    old = host(step=lambda self, action: (SHOWN, 0.0, False, {}))
    for env in (old, lambda: TimeLimit(old(), 5)):
        with pytest.raises(jaxdaw.EnvError, match=r"step must return \(observation, reward, terminated, truncated"):
            played(open_env(env))
    members = {name: getattr(old, name) for name in ("observation_space", "action_space", "reset", "step")}
    with pytest.raises(jaxdaw.InputError, match=r"does not derive from gymnasium\.Env"):
        open_env(type("Old", (), members))
