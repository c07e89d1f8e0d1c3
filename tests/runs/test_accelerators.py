"""The routes that an accelerator takes, as far as a CPU can run them."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SMALL_DQN, SMALL_PPO, close

from jaxdaw.core.clock import when_cheap
from jaxdaw.core.keys import Stream
from jaxdaw.envs.registry import open_env
from jaxdaw.runs.evaluation import evaluator
from jaxdaw.runs.execution import devices, seed_batch
from jaxdaw.runs.execution.blocks import advance_in_blocks, round_ticks_of
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.settings.sources import build_config

BREAKS = {"prefill_steps": 20, "update_ticks": 3, "target_updates": 4, "exploring_ticks": 90, "greedy_ticks": 7}


def plan_of(preset, **changes):
    return make_plan(build_config(preset, {"env": "CartPole-v1"} | changes), {})


def numbers(tree):
    return [leaf for leaf in jax.tree.leaves(tree) if not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)]


def test_blocks_learn_at_the_ticks_of_the_plain_loop_and_keep_replay_in_place():
    program = plan_of("dqn", agent=SMALL_DQN | BREAKS | {"replay": {"capacity": 7001}}).program
    assert round_ticks_of(program) == 3
    states = seed_batch._init(program, np.arange(2, dtype=np.uint32))
    blocks = seed_batch._advance.compiled(program, states, np.int32(0), round_ticks=3)
    expected = seed_batch._advance(program, jax.tree.map(jnp.copy, states), np.int32(200), round_ticks=None)
    for ticks in (0, 130, 70):
        states = blocks(program, states, np.int32(ticks))
    assert states.agent.learner.updates[0] > 50
    for found, wanted in zip(numbers(states), numbers(expected), strict=True):
        close(found.astype(float), wanted.astype(float), 1e-4)
    large = re.findall(r"= \w+\[[\d,]*7001[\d,]*\]\S* ([\w-]+)\(", blocks.as_text())
    assert large and not {"copy", "select", "transpose", "broadcast"} & set(large)


def test_a_block_of_dqn_has_no_loop_or_branch_that_waits_for_the_host():
    program = plan_of("dqn", agent=SMALL_DQN | {"normalise_rewards": False, "update_ticks": 2}).program
    traced = jax.make_jaxpr(lambda state: advance_in_blocks(program, state, 9, 2))(jax.eval_shape(program.init, 0))

    def waits(jaxpr):
        for equation in jaxpr.eqns:
            inner = list(jax.extend.core.jaxprs_in_params(equation.params))
            if equation.params.get("branches_platforms"):
                inner = inner[-1:]
            elif equation.primitive.name in ("while", "cond"):
                yield equation
                continue
            for each in inner:
                yield from waits(each)

    (stretches,) = waits(traced.jaxpr)
    blocks, single_ticks = waits(stretches.params["body_jaxpr"].jaxpr)
    assert not list(waits(blocks.params["body_jaxpr"].jaxpr))
    assert list(waits(single_ticks.params["body_jaxpr"].jaxpr))


def test_a_masked_change_is_made_only_when_it_is_due(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    assert [when_cheap(jnp.array(due), lambda x: x + 1, jnp.int32(5)) for due in (False, True)] == [5, 6]


def test_seeds_that_play_together_share_each_call_and_meet_their_own_episodes(monkeypatch):
    agent = plan_of("ppo", agent=SMALL_PPO).agent
    make = jax.jit(lambda key: agent.policies(agent.init(key))["main"])
    policies = {seed: jax.device_get(make(jax.random.key(seed))) for seed in (3, 4, 5)}
    playing = evaluator.Evaluator(open_env("CartPole-v1"), 4, 50, greedy=False)
    expected = {seed: playing(policy, seed, Stream.EVALUATION, 7, 200) for seed, policy in policies.items()}
    calls, play_seeds = [], evaluator._play_seeds
    monkeypatch.setattr(
        evaluator, "_play_seeds", lambda *given, **named: calls.append(1) or play_seeds(*given, **named)
    )
    play = playing.together(policies, Stream.EVALUATION)
    np.testing.assert_equal({seed: play(seed, 7, 200) for seed in policies}, expected)
    assert len(calls) == max(len(each.returns) for each in expected.values()) // 4 > 1


@pytest.mark.parametrize(
    ("changes", "is_small"),
    [
        ({}, True),
        ({"seeds": 8}, True),
        ({"seeds": 64}, False),
        ({"agent": {"actor": {"hidden": [256, 256]}}}, False),
        ({"agent": {"envs": 2048}}, False),
        ({"env": "gymnax/Breakout-MinAtar", "agent": {"actor": {"hidden": [4]}}}, False),
    ],
)
def test_auto_leaves_a_small_run_on_the_cpu(changes, is_small):
    assert devices.is_small(plan_of("ppo/cartpole", **changes), cores=4) == is_small
