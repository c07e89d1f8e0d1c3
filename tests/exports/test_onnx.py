"""ONNX and C of policies with random weights, since every action then tests the whole network."""

import json

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from exported import c_answers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import SMALL_PPO, close, quickly

import jaxdaw
from jaxdaw.agents.common.protocol import build_agent
from jaxdaw.core.steps import Percept
from jaxdaw.envs.gymnasium_spaces import read_spaces
from jaxdaw.exports.cases import Case
from jaxdaw.exports.onnx_model import as_onnx
from jaxdaw.policies.protocol import forest_in
from jaxdaw.settings.memory import memory_kinds
from jaxdaw.settings.sources import build_config

BATCH, STEPS = 5, 40
VECTOR, THREE = Box(-3, 3, (4,)), Discrete(3, start=-1)
NESTED = Dict({"a": Tuple([Discrete(3, start=10), Box(-1, 1, (2, 2), np.float64)]), "b": MultiBinary(3)})


class Task:
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


def random_policy(preset, spaces, changes, parts):
    agent, rng = build_agent(build_config(preset, {"agent": changes}).agent, spaces, parts), np.random.default_rng(0)

    def shaken(path, leaf):
        if leaf.dtype != np.float32 or any(name in jax.tree_util.keystr(path) for name in ("wiring", "log_", "rate")):
            return leaf
        return np.float32(
            leaf * rng.uniform(0.5, 1.5, leaf.shape) + 0.3 * rng.normal(size=leaf.shape) * (not leaf.any())
        )

    fresh = quickly(lambda: agent.policies(agent.init(jax.random.key(0)))["main"])()
    return jax.tree.map_with_path(shaken, jax.device_get(fresh))


def check(preset, observation_space, action_space, changes=None, *, masked=False, parts=None):
    """Episodes of different lengths share each batch, and a row's state is zeroed when its next one starts."""
    spaces = read_spaces(Task(observation_space, action_space), offers_mask=masked, use_masks=True)
    policy, rng = random_policy(preset, spaces, changes or {}, parts or {}), np.random.default_rng(0)
    session = onnxruntime.InferenceSession(as_onnx(policy, spaces, ""))

    @quickly
    def act(policy, memory, percept):
        memory, action = policy(memory, percept, None)
        return memory, action, spaces.action.from_agent(action)

    inputs, seen = session.get_inputs(), []
    memory = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(lambda: policy.blank_memory(BATCH)))
    state = next((np.zeros((BATCH, each.shape[1]), np.float32) for each in inputs if each.name == "state"), None)
    observation_space.seed(0)
    cases, expected = [], []
    for step in range(STEPS):
        first = step % (7 + 6 * np.arange(BATCH)) == 0
        raw = [spaces.flatten(observation_space.sample(), np) for _ in range(BATCH)]
        observation, reward = tuple(map(np.stack, zip(*raw, strict=True))), np.float32(rng.normal(size=BATCH))
        mask = rng.random((BATCH, spaces.mask_size)) < 0.6 if spaces.masked else None
        mask = observation[spaces.paths.index(("action_mask",))] > 0 if spaces.mask_in_observation else mask
        memory, action, raw_action = act(policy, memory, Percept(observation, mask, reward, first))
        named = {"reward": reward, "action_mask": mask, "state": state is not None and state * ~first[:, None]}
        feed = {
            x.name: array.astype(np.int64 if "int" in x.type else np.float32)
            for x, array in zip(inputs, observation, strict=False)
        }
        exported, *carried, scores = session.run(
            None, feed | {x.name: named[x.name] for x in inputs[len(observation) :]}
        )
        close(exported, raw_action, 1e-4)
        assert (
            exported.shape == (BATCH, *action_space.shape)
            and exported[0].astype(action_space.dtype)[()] in action_space
        )
        seen.append(exported)
        x = np.concatenate([part[0].ravel() for part in observation])
        cases.append(Case("", x, None if mask is None else mask[0], reward[0], first[0]))
        expected.append((np.ravel(raw_action[0]), scores[0]))
        if isinstance(action_space, Discrete):
            allowed = True if mask is None else mask | ~mask.any(axis=1, keepdims=True)
            assert (np.isfinite(scores) == allowed).all()
            assert (scores.argmax(axis=1) + action_space.start == exported).all()
        elif isinstance(action_space, Box):
            close(scores, action, 2e-3)
        if carried:
            (state,), leaves = carried, [np.ravel(leaf) for leaf in jax.tree.leaves(memory)]
            assert state.shape[1] == 1 + sum(leaf.size for leaf in leaves) // BATCH
            close(state[:, 1 : 1 + leaves[0].size // BATCH].ravel(), leaves[0], 2e-3)
    assert len(np.unique(seen)) > 1
    for answer, (action, scores) in zip(c_answers(policy, spaces, cases), expected, strict=True):
        close(answer.action, action, 1e-4)
        if not isinstance(action_space, Box) and forest_in(policy, spaces) is None:
            close(answer.scores, scores, 2e-3)


@pytest.mark.parametrize("kind", memory_kinds())
@pytest.mark.versions
def test_each_memory_model(kind):
    changes = {"memory": kind, "inputs.previous_reward": True, "actor.hidden": [16, 16], "rollout_ticks": 4}
    check("recurrent-ppo", VECTOR, Box(-2, 5, (2,)), changes)


@pytest.mark.parametrize(
    ("preset", "observation", "action", "changes", "masked"),
    [
        ("dqn", VECTOR, THREE, {"network.fourier_features": 8, "network.fourier_scale": 1}, False),
        ("qr-dqn", NESTED, MultiDiscrete([2, 3], start=[5, -1]), {}, True),
        ("tandem", Box(0, 255, (44, 40, 4), np.uint8), Discrete(18), {"capacity": 64, "episode_steps": 1}, True),
        ("pqn", Box(0, 255, (20, 22, 2), np.uint8), THREE, {"network.cnn": "small"}, True),
        ("sac", VECTOR, Box(-1, 3, (2,)), {"capacity": 64}, False),
        ("cql", VECTOR, THREE, {"capacity": 64}, True),
        ("ppo", Box(0, 1, (3, 10, 10)), Box(-1, 1, (2, 2)), {}, False),
        ("ppo", Dict({"action_mask": MultiBinary(3), "x": VECTOR}), THREE, {}, False),
        ("ppo", Discrete(7), MultiBinary(3), {}, False),
        ("sympol", Tuple([Discrete(3), Box(-0.1, 0.1, (3,))]), THREE, {"actor.depth": 4}, False),
        ("sympol", VECTOR, Box(-1, 1, (2,)), {"actor.depth": 3, "actor.trees": 3}, False),
        ("sdt", VECTOR, Box(-1, 1, (2,)), {"actor.depth": 3}, False),
        ("d-sdt", VECTOR, THREE, {"actor.depth": 3}, True),
        ("r2d2", NESTED, THREE, {"network.ensemble": 2, "network.dropout": 0.5, "capacity": 2000}, True),
        ("recurrent-dqn", Box(0, 1, (10, 10, 2)), Discrete(9), {"capacity": 4000}, True),
    ],
)
def test_each_kind_of_policy_and_space(preset, observation, action, changes, masked):
    check(preset, observation, action, changes, masked=masked)


def test_a_users_network_exports_or_is_refused_by_its_operation():
    def convolving(spaces, outputs, key):
        layers = (
            eqx.nn.Conv2d(2, 3, 3, stride=2, padding=1, key=key),
            eqx.nn.Lambda(jax.nn.gelu),
            eqx.nn.Lambda(jnp.ravel),
        )
        return eqx.nn.Sequential(
            [*layers, eqx.nn.LayerNorm(36), eqx.nn.MLP(36, outputs, 8, 1, jax.nn.softplus, key=key)]
        )

    check("ppo", Box(0, 1, (2, 6, 8)), Box(-9, 9, (2,)), parts={"actor": convolving})
    with pytest.raises(jaxdaw.InputError, match="JAX's `cumprod`"):
        check("ppo", VECTOR, Discrete(4), parts={"actor": lambda *_: eqx.nn.Lambda(jnp.cumprod)})


def whole(x):
    return x.astype(jnp.int32)


def byte(x):
    return jnp.abs(9 * x).astype(jnp.uint8)


def policy_of(function):
    """A policy whose action is `function` of six numbers."""

    class Applying:
        def blank_memory(self, _):
            return None

        def __call__(self, memory, percept, key):
            return None, jnp.ravel(function(percept.observation[0][0])).astype(jnp.float32)[None]

    size = eqx.filter_eval_shape(function, jnp.zeros(6)).size
    spaces = read_spaces(Task(Box(-99, 99, (6,)), Box(-np.inf, np.inf, (size,))), offers_mask=False, use_masks=False)
    return Applying(), spaces


def session_of(function):
    return onnxruntime.InferenceSession(as_onnx(*policy_of(function), ""))


OPERATIONS = {
    "fill": lambda x: jnp.take(x, whole(x), fill_value=7),
    "fill rows": lambda x: jnp.take(np.arange(12).reshape(4, 3), whole(x), axis=0, fill_value=-1),
    "fill flags": lambda x: jnp.take_along_axis(x.reshape(2, 3) > 0, whole(x).reshape(2, 3), 1),
    "clip": lambda x: jnp.take(x, whole(x), mode="clip"),
    "index": lambda x: x[whole(x)],
    "large argmax": lambda x: jnp.argmax(whole(x) + 2**26),
    "small log1p": lambda x: jnp.log1p(jnp.abs(x) * 0.1 ** np.arange(1, 7)) * 10.0 ** np.arange(1, 7),
    "small expm1": lambda x: jnp.expm1(x * 0.1 ** np.arange(1, 7)) * 10.0 ** np.arange(1, 7),
    "sum of bytes": lambda x: byte(x).sum(),
    "product with bytes": lambda x: jnp.dot(byte(x), x),
    "choice of shorts": lambda x: jnp.where(x > 0, x.astype(jnp.int16), 3),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.versions
def test_operations_keep_jaxs_meaning_at_their_edges(name):
    rows, function = np.float32(4 * np.random.default_rng(0).normal(size=(16, 6))), OPERATIONS[name]
    (found,) = session_of(function).run(None, {"observation": rows})
    expected = np.float32(quickly(jax.vmap(function))(rows)).reshape(16, -1)
    close(found, expected, 1e-4)
    answers = c_answers(*policy_of(function), [Case("", x, None) for x in rows])
    close([answer.action for answer in answers], expected, 1e-4)


def test_reductions_that_onnx_lacks_are_refused():
    with pytest.raises(jaxdaw.InputError, match="`reduce_or`"):
        session_of(lambda x: jax.lax.reduce_or(whole(x), (0,)))
    with pytest.raises(jaxdaw.InputError, match="`reduce`"):
        session_of(lambda x: jax.lax.reduce(x, 0.0, jnp.logaddexp, (0,)))


@pytest.mark.versions
def test_a_trained_run_plays_whole_episodes_through_the_command(command):
    run = jaxdaw.train("ppo", env="CartPole-v1", steps=2000, seed=3, seeds=2, agent=SMALL_PPO, out="run")
    assert command("export", "run", "--format", "onnx", "--seed", 4)[:2] == (0, "run/main-4.onnx\n")
    assert command("export", "run", "--out", "first.onnx")[0] == 0
    env, policy, session = gymnasium.make("CartPole-v1"), run.policy(4), onnxruntime.InferenceSession("run/main-4.onnx")
    assert len(json.loads(session.get_modelmeta().custom_metadata_map["feature_names"])) == 4
    for episode in range(5):
        (observation, _), ended = env.reset(seed=episode), False
        while not ended:
            (action,) = session.run(None, {"observation": observation[None]})[0]
            assert action == policy(observation)
            observation, _, *flags, _ = env.step(action)
            ended = any(flags)
