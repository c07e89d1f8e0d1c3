"""Each kind of space, through training, saving and loading. The environments assert that actions are legal."""

import functools

import numpy as np
import pytest
from helpers import close
from toy_envs import Quiz, Tempting

import jaxdaw

QUIETLY = {"eval_steps": 10**6, "log_steps": 10**6}
AGENTS = {
    "dqn": jaxdaw.DQN(prefill_steps=200, batch_size=32, network={"hidden": [16]}, optimiser={"learning_rate": 0.01}),
    "ppo": jaxdaw.PPO(
        rollout_ticks=16, actor={"hidden": [16]}, critic={"hidden": [16]}, actor_optimiser={"learning_rate": 0.005}
    ),
}


@pytest.mark.parametrize(
    ("agent", "shown", "answered"),
    [
        ("dqn", "nested", "multi"),
        ("dqn", "image", "binary"),
        ("ppo", "nested", "shifted"),
        ("ppo", "image", "multi"),
        ("ppo", "discrete", "box"),
    ],
)
def test_the_loaded_policy_answers_the_quiz(agent, shown, answered):
    jaxdaw.train(AGENTS[agent], env=functools.partial(Quiz, shown, answered), steps=2500, out="run", **QUIETLY)
    policy, quiz = jaxdaw.load("run").policy(), Quiz(shown, answered)
    for bit in (0, 1):
        action = policy(quiz.show(bit))
        assert quiz.action_space.contains(action)
        np.testing.assert_allclose(action, quiz.answers[bit], atol=0.3)


@pytest.mark.parametrize(("agent", "given"), [("dqn", "info"), ("ppo", "observation")])
def test_masks_hold_in_training_and_after_loading(agent, given):
    run = jaxdaw.train(AGENTS[agent], env=Tempting, env_options={"given": given}, steps=2000, seeds=2, **QUIETLY)
    close(run.evaluate(300).returns.mean(axis=1), [5 / 3] * 2, 0.05)
    mask, policy = np.array([1, 1, 0], np.int8), run.policy(1)
    if given == "observation":
        assert policy({"action_mask": mask}) == 1
    else:
        assert policy(0, action_mask=mask) == 1
        with pytest.raises(jaxdaw.InputError, match="action_mask"):
            policy(0)
