"""`check_memory` on models as a researcher might write them. test_models.py runs it on the built-in ones."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toy_envs import Password

import jaxdaw
from jaxdaw.networks.memory.protocol import build_memory
from jaxdaw.policies.named_arrays import named_weights

WIDTH, STEPS = 4, 8


class Running(eqx.Module):
    """A fading sum, with the fault or the harmless quirk that it is named for."""

    quirk: str = eqx.field(static=True)
    gain: jax.Array = eqx.field(default_factory=lambda: np.zeros((), np.float32))
    """It starts at zero, which hides every fault of the fresh model."""

    def blank(self, batch):
        return jnp.zeros((batch, WIDTH))

    def __call__(self, state, inputs, first, key):
        quirk, first = self.quirk, first[..., None]
        if quirk == "resets every row":
            first = first.any(axis=1, keepdims=True)
        if quirk == "norms the batch while learning" and key is not None:
            inputs = inputs - inputs.mean(axis=1, keepdims=True)
        if quirk == "centres over time":
            inputs = inputs - inputs.mean(axis=0)
        if quirk == "starts sequences blank" and len(inputs) > 1:
            state = 0 * state

        def step(state, each):
            value, starts = each
            kept = jnp.where(starts, 0, state)
            if quirk in ("never resets", "resets late"):
                kept = state
            if quirk == "subtracts its state":
                kept = state - starts * jax.lax.stop_gradient(state)
            state = 0.9 * kept + value
            return jnp.where(starts & (quirk == "resets late"), 0, state), state

        last, states = jax.lax.scan(step, state, (inputs, first))
        if quirk == "returns its first state":
            last = states[0]
        if quirk == "takes a logarithm":
            states = jnp.log(states)
        return last, inputs + self.gain * states


class Parallel(eqx.Module):
    """An associative scan, which a `squash` between the steps makes wrong."""

    squash: object = jnp.asarray
    dtype: str = "float32"

    def blank(self, batch):
        return jnp.zeros((batch, WIDTH))

    def __call__(self, state, inputs, first, key):
        def join(earlier, later):
            return earlier[0] * later[0], self.squash(later[0] * earlier[1] + later[1])

        decays = jnp.where(first[..., None], 0, jax.nn.sigmoid(3 + inputs))
        rows = jnp.concatenate([decays[:1], decays]), jnp.concatenate([state[None], inputs])
        states = jax.lax.associative_scan(join, tuple(each.astype(self.dtype) for each in rows))[1].astype(jnp.float32)
        return states[-1], states[1:]


FAULTS = {
    "never resets": "leaks across episodes",
    "resets late": "leaks across episodes",
    "resets every row": "leaks between the rows",
    "norms the batch while learning": "leaks between the rows",
    "centres over time": "looks into the future",
    "subtracts its state": "leaks gradients across episodes",
    "starts sequences blank": "does not go on from the state",
    "returns its first state": "not the one after its last step",
    "takes a logarithm": "outputs that are not finite",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_refused_with_its_cause(fault):
    with pytest.raises(jaxdaw.InputError, match=FAULTS[fault]):
        jaxdaw.check_memory(Running(fault), WIDTH, steps=STEPS)


def test_an_operator_that_is_not_associative_is_refused_but_coarse_rounding_is_not():
    with pytest.raises(jaxdaw.InputError, match="operator is not associative"):
        jaxdaw.check_memory(Parallel(jnp.tanh), WIDTH, steps=STEPS)
    jaxdaw.check_memory(lambda width, key: Parallel(dtype="bfloat16"), WIDTH, steps=STEPS)


def test_training_checks_a_users_memory_before_it_makes_a_folder(tmp_path):
    agent = {"envs": 2, "minibatches": 1, "rollout_ticks": STEPS, "actor.hidden": [WIDTH], "critic.hidden": [WIDTH]}
    with pytest.raises(jaxdaw.InputError, match="leaks across episodes"):
        jaxdaw.train("ppo", env=Password(), agent=agent, memory=lambda width, key: Running("never resets"), out="run")
    assert not (tmp_path / "run").exists()


def test_a_users_weights_keep_their_own_names():
    memory, _ = build_memory(lambda width, key: Running("none"), None, WIDTH, jax.random.key(0))
    assert list(named_weights({"memory": memory})) == ["memory.gain"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("gur",), "Did you mean 'gru'"),
        ((3,), "must be a function"),
        (("gru", 0), "width is 0"),
        ((lambda *_: 3,), "lacks"),
    ],
)
def test_what_is_no_memory_is_refused(arguments, message):
    with pytest.raises(jaxdaw.InputError, match=message):
        jaxdaw.check_memory(*arguments)
