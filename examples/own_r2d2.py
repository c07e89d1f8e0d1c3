"""R2D2 under your own `jit` and `vmap`, with your own network, memory, head, loss, optimiser and schedules."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import jaxdaw

STEPS = 60_000


class Traces(eqx.Module):
    """A memory model: running averages of the inputs, each fading at its own learned rate."""

    logits: jax.Array

    def blank(self, batch: int) -> jax.Array:
        return jnp.zeros((batch, len(self.logits)))

    def __call__(self, state: jax.Array, inputs: jax.Array, first: jax.Array, key: object) -> tuple:
        decay = jax.nn.sigmoid(self.logits)
        states = jaxdaw.linear_scan(decay=decay, inputs=(1 - decay) * inputs, resets=first, start=state)
        return states[-1], jnp.concatenate([inputs, inputs - states], axis=-1)


trainer = jaxdaw.Trainer(
    jaxdaw.R2D2(sequence_steps=16, overlap_steps=8, burn_in_steps=4, prefill_steps=2000, network={"width": 32}),
    env="popgym/PositionOnlyCartPoleEasy",
    steps=STEPS,
    network=lambda spaces, width, key: eqx.nn.Linear(spaces.observation[0].shape[0], width, key=key),
    memory=lambda width, key: Traces(jnp.linspace(-2, 2, width)),
    head=lambda inputs, actions, key: eqx.nn.MLP(inputs, actions, 32, depth=1, key=key),
    loss=optax.losses.huber_loss,
    optimiser=optax.adam(3e-3),
    epsilon=optax.linear_schedule(1.0, 0.05, STEPS // 2),
    beta=optax.linear_schedule(0.4, 1.0, STEPS),
)


@jax.jit
@jax.vmap
def score(seed: jax.Array) -> jax.Array:
    state = trainer.train(trainer.warmup(trainer.init(seed)))
    return trainer.evaluate(state).returns.mean()


print("Returns by seed:", score(jnp.arange(2)).tolist())
