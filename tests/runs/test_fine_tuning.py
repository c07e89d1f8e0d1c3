"""A run that starts from another acts as that one did until it learns, and refuses weights that do not fit."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import ROOT, SMALL_DQN, arrays, assert_same_run, checkpoints, quickly, same

import jaxdaw
from jaxdaw.agents.common.protocol import policies_of
from jaxdaw.agents.dqn import DQNAgent
from jaxdaw.core.steps import blank_step, repeated
from jaxdaw.envs.builtin.cartpole import CartPole
from jaxdaw.runs.storage.arrays import to_arrays

STORED = ROOT / "tests/promises/stored_runs/format-1"
OPTIONS = {"env": "CartPole-v1", "steps": 200, "eval_steps": 100, "log_steps": 20, "seeds": 2, "agent": SMALL_DQN}


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("jaxdaw.runs.recorder.learning_curve", lambda *_, **__: b"")


def train(out, **changes):
    return jaxdaw.train("dqn", out=out, **OPTIONS | changes)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(tmp_path_factory.mktemp("source"))


def weights(run, seed, name="main"):
    return to_arrays(run.contents.weights(seed, name))


@pytest.mark.parametrize("name", ["dqn", "pqn", "ppo", "tandem", "r2d2", "recurrent-dqn-mingru"])
def test_each_agent_has_its_sources_policies_until_it_learns(name):
    run = jaxdaw.load(shutil.copytree(min(STORED.parent.glob(f"*/{name}")), name))
    trainer = jaxdaw.Trainer(run.config, init_from=run, agent={"envs": 2 * run.config.agent.envs})
    program = trainer._plan.program

    def observed(seed):
        state, step = trainer.init(seed), repeated(blank_step(program.spaces), program.copies)
        agent = program.agent_step(state, step, learn=False).agent
        return policies_of(program.agent, agent), program.agent.updates(agent)

    policies, updates = quickly(observed)(5)
    assert updates == 0 and set(policies) == set(run.policy_names) - {"best"}
    assert all(same(to_arrays(policy), weights(run, run.seeds[0], key)) for key, policy in policies.items())


def test_a_fine_tuned_run_starts_afresh_from_the_weights_and_then_needs_no_source(source):
    shutil.copytree(source.path, "source")
    whole = train("whole", init_from=Path("source"))
    run = train("run", init_from="source", callback=lambda progress: progress.steps == SMALL_DQN["prefill_steps"])
    assert run.summary["init_from"] == {"path": str(Path("source").resolve()), "step": 200, "seeds": [0, 1]}
    assert run.summary["updates"] == 0 and [row["step"] for row in run.evaluations()] == [0, 0]
    for seed in run.seeds:
        assert same(weights(run, seed), weights(source, seed)) and same(weights(run, seed, "best"), weights(run, seed))
    state = {name: array for (_, name), array in arrays("run", "state-0").items()}
    assert not any(array.any() for name, array in state.items() if ".optimiser." in name)
    assert all((state[name.replace("online", "target")] == array).all() for name, array in state.items())

    shutil.rmtree("source")
    shutil.rmtree(checkpoints("run")[-1])
    assert [path.name for path in checkpoints("run")] == ["0"]
    assert jaxdaw.resume("run").summary["init_from"] == whole.summary["init_from"]
    assert_same_run("run", "whole")
    after, before = weights(whole, 0, "last"), weights(source, 0)
    assert all((after[name] != before[name]).any() for name in after if name.endswith(("mean", "weight")))


def test_the_inherited_policy_chooses_the_first_actions(source):
    greedy = {"agent.epsilon_start": 0, "agent.epsilon_end": 0}
    run = train("run", init_from=source, init_seed=1, seed=7, seeds=1, callback=lambda _: True, **greedy)
    assert run.summary["init_from"]["seeds"] == [1]
    trainer = jaxdaw.Trainer("dqn", "CartPole-v1", init_from=source, init_seed=1, agent=SMALL_DQN, **greedy)
    states, policy = quickly(jax.vmap(trainer.init))(np.arange(8)), source.policy(1)
    assert states.action.ravel().tolist() == list(map(policy, states.percept.observation[0].reshape(-1, 4)))


def cartpole(**members):
    return type("Other", (CartPole,), members)()


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"agent.network.hidden": [9]}, r"agent.network.hidden is \[9\], but .* was trained with \[8\]"),
        ({"agent.network.activation": "tanh"}, "agent.network.activation is 'tanh'"),
        ({"agent.normalise_observations": False}, "agent.normalise_observations is False"),
        ({"agent": {"name": "tandem"}}, "is a run of dqn, and this one of tandem"),
        ({"env": "Acrobot-v1"}, r"observation is Box\(.*\(6,\).*, not Box\(.*\(4,\)"),
        ({"env": cartpole(action_space=Discrete(3), action_names=())}, r"action is Discrete\(3\), not Discrete\(2\)"),
        ({"env": cartpole(feature_names=CartPole.feature_names[::-1])}, "feature_names .* in the order"),
        ({"network": lambda *_: Box}, "not trained with your own `network`"),
        ({"seeds": 3}, "has seeds 0 to 1, so nothing can start from its seed 2"),
        ({"init_seed": 5}, "its seed 5"),
        ({"init_from": "nowhere"}, "no run folder nowhere"),
        ({"init_from": None, "init_seed": 0}, "init_from, which is not set"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(source, changes, said):
    agent = SMALL_DQN | {name.removeprefix("agent."): x for name, x in changes.items() if name.startswith("agent.")}
    for name in [name for name in agent if name.startswith("network.")]:
        agent["network"] = agent["network"] | {name.removeprefix("network."): agent.pop(name)}
    others = {name: value for name, value in changes.items() if not name.startswith("agent.")}
    with pytest.raises(jaxdaw.InputError, match=said):
        train("run", **{"init_from": source, "agent": agent} | others)
    assert not Path("run").exists()


def test_a_lost_state_other_shapes_and_an_agent_without_the_hook_are_refused(source, monkeypatch):
    shutil.copytree(source.path, "source")
    (checkpoints("source")[-1] / "state-1.safetensors").unlink()
    with pytest.raises(jaxdaw.InputError, match="state of seed 1 is missing"):
        train("run", init_from="source")
    with pytest.raises(jaxdaw.InputError, match="Give init_seed"):
        jaxdaw.Trainer("dqn", "CartPole-v1", init_from=source, agent=SMALL_DQN)
    monkeypatch.setattr(DQNAgent, "inherits", lambda *_: False)
    with pytest.raises(jaxdaw.InputError, match=r"learner.online.* is float32\[.*9.*\] here, but float32\[.*8"):
        train("run", init_from=source, agent=SMALL_DQN | {"network": {"hidden": [9]}})
    monkeypatch.delattr(DQNAgent, "start_from")
    with pytest.raises(jaxdaw.InputError, match="dqn cannot be fine-tuned"):
        train("run", init_from=source)
