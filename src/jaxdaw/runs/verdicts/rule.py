"""The form of an inferred rule.

It reads its own last actions, so it can have hysteresis, and it can integrate as a PID in velocity form does.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.spaces import Box, Choices, RawAction, Space
from jaxdaw.core.steps import Percept
from jaxdaw.envs.simulator.ensemble import Numbers, Scale, encoded
from jaxdaw.envs.simulator.record import Record, Signals

LAGS = 2
_LEAST_DAYS_FOR_HOUR = 5
HARMONICS = np.arange(1, 4, dtype=np.float32)


class Network(NamedTuple):
    """A linear path, and one hidden layer beside it. It gives standardised actions, or the logits of choices."""

    linear: Float[Numbers, "inputs outputs"]
    bias: Float[Numbers, " outputs"]
    hidden: Float[Numbers, "inputs units"]
    hidden_bias: Float[Numbers, " units"]
    output: Float[Numbers, "units outputs"]

    def __call__(self, inputs: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        activations = jnp.tanh(inputs @ self.hidden + self.hidden_bias)
        return inputs @ self.linear + self.bias + activations @ self.output


class Rule(eqx.Module):
    """A row of its memory has a step's standardised readings and action. The latest comes first."""

    network: Network
    readings: Scale
    actions: Scale
    clock: Float[Numbers, " harmonics"]
    """The frequencies at which it reads the hour. They are 0 if the log is too short to show a daily schedule."""
    space: Space = eqx.field(static=True)

    def __call__(
        self, memory: Float[Array, "lags row"], observation: Float[Array, " features"], correction: Any = 0.0
    ) -> tuple[Float[Array, "lags row"], Float[Array, " actions"]]:
        """A `correction` is added to a continuous action, before it is clipped."""
        if isinstance(self.space, Choices):
            kept = action = self._chosen(self.space, self.network(self.inputs(memory, observation)))
        else:
            asked = self.asked(memory, observation) + correction
            action = self.clipped(asked)
            kept = self._kept(observation, asked, action)
        return self._remembering(memory, observation, kept), action

    def taking_over(self, observation: Float[Array, " features"]) -> Float[Array, "lags row"]:
        """The memory of a rule that has come from the log's usual row to this one, as a PID starts from its bias.

        The jump is made by the linear path alone, and is not clipped, so that no kick stays in the integrator.
        """
        memory = jnp.zeros((LAGS, len(self.readings.mean) + len(self.actions.mean)))
        if isinstance(self.space, Choices):
            return memory
        for _ in range(LAGS):
            standard = self.inputs(memory, observation) @ self.network.linear + self.network.bias
            action = jnp.asarray(self.actions.raw(standard))
            memory = self._remembering(memory, observation, action)
        return jnp.tile(memory[0], (LAGS, 1))

    def row(self, observation: Float[Array, " features"], action: Float[Array, " actions"]) -> Float[Array, " row"]:
        applied = self.actions.standard(encoded(self.space, action, jnp))
        return jnp.concatenate([self.readings.standard(observation[:-1]), applied])

    def inputs(
        self, memory: Float[Array, "lags row"], observation: Float[Array, " features"]
    ) -> Float[Array, " inputs"]:
        angles = self.clock * observation[-1]
        return jnp.concatenate([self.readings.standard(observation[:-1]), jnp.sin(angles), jnp.cos(angles), *memory])

    def asked(
        self, memory: Float[Array, "lags row"], observation: Float[Array, " features"]
    ) -> Float[Array, " actions"]:
        """A continuous action, before it is clipped."""
        return jnp.asarray(self.actions.raw(self.network(self.inputs(memory, observation))))

    def clipped(self, asked: Float[Numbers, " actions"]) -> Float[Array, " actions"]:
        assert isinstance(self.space, Box)
        return jnp.clip(asked, np.array(self.space.low, np.float32), np.array(self.space.high, np.float32))

    def _remembering(self, memory: Array, observation: Array, action: Array) -> Float[Array, "lags row"]:
        return jnp.concatenate([self.row(observation, action)[None], memory[:-1]])

    @staticmethod
    def _chosen(space: Choices, logits: Float[Array, " outputs"]) -> Float[Array, " actions"]:
        places = jnp.array([own.argmax() for own in by_action(space, logits)])
        return space.from_agent(places).astype(jnp.float32).reshape(-1)

    def _kept(self, observation: Array, asked: Array, action: Array) -> Float[Array, " actions"]:
        """At a bound, a PID still knows what it asked for, and only its integrator stops.

        Hidden units have met only actions within the bounds, so a rule that has any keeps what was applied.
        """
        at_rest = jnp.tile(self.row(observation, action), (LAGS, 1))
        integrated = self.asked(at_rest, observation) - action
        winds_up = (asked - action) * integrated > 0
        return jnp.where(self.network.output.any(), action, asked - winds_up * integrated)


class RulePlayer(eqx.Module):
    """The rule as a `Player`. Beside its memory, it keeps whether it has taken over yet."""

    rule: Rule

    def blank_memory(self, batch: int) -> tuple[Float[Array, "batch lags row"], Bool[Array, " batch"]]:
        row = len(self.rule.readings.mean) + len(self.rule.actions.mean)
        return jnp.zeros((batch, LAGS, row)), jnp.zeros(batch, bool)

    def __call__(self, memory: tuple[Array, Array], percept: Percept, key: Any) -> tuple[tuple[Array, Array], Any]:
        rows, has_taken_over = memory
        observations = percept.observation[0]
        rows = jnp.where(has_taken_over[:, None, None], rows, jax.vmap(self.rule.taking_over)(observations))
        rows, action = jax.vmap(self.rule)(rows, observations)
        space = self.rule.space
        given = space.to_agent(action) if isinstance(space, Choices) else RawAction(action)
        return (rows, jnp.ones_like(has_taken_over)), given


def lately(flags: Bool[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
    """Whether each row, or one that the rule reads with it, is flagged."""
    return np.convolve(flags, np.ones(LAGS + 1))[: len(flags)] > 0


def logged_memories(rule: Rule, record: Record) -> Float[np.ndarray, "rows lags row"]:
    rows = np.asarray(_rows(rule, observations_of(record), record.actions))
    return rows[np.arange(record.rows)[:, None] - np.minimum(np.arange(1, LAGS + 1), record.age[:, None])]


def logged_corrections(rule: Rule, record: Record) -> Float[np.ndarray, "rows actions"]:
    """What must be added to a continuous action for the rule to act as was logged. It is 0 in an operator's upset.

    Corrections stand for all that the inferred rule lacks, as a judge's residuals do for the plant.
    """
    if isinstance(rule.space, Choices):
        return np.zeros_like(record.actions)
    is_in_charge = ~record.upset & (record.age >= LAGS)
    rows = (logged_memories(rule, record), observations_of(record), record.actions, is_in_charge)
    return np.asarray(_corrections(rule, *rows))


def observations_of(record: Record) -> Float[np.ndarray, "rows features"]:
    return np.column_stack([record.states, record.disturbances, record.hour])


def blank_rule(signals: Signals, record: Record) -> Rule:
    has_days = record.rows * signals.step_seconds >= _LEAST_DAYS_FOR_HOUR * 86_400
    return Rule(
        network=Network(*np.zeros((5, 0), np.float32)),
        readings=Scale.of(observations_of(record)[:, :-1]),
        actions=Scale.of(np.asarray(encoded(signals.action_space, record.actions, np))),
        clock=HARMONICS * np.float32(has_days * 2 * np.pi / 24),
        space=signals.action_space,
    )


def with_network(rule: Rule, network: Network) -> Rule:
    return Rule(network, rule.readings, rule.actions, rule.clock, rule.space)


def by_action(space: Choices, logits: Float[Array, " outputs"]) -> list[Array]:
    return jnp.split(logits, np.cumsum(space.sizes[:-1], dtype=int))


@light_jit()
def _corrections(rule: Rule, memories: Array, observations: Array, actions: Array, is_in_charge: Array) -> Array:
    def step(memory: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        logged_memory, observation, logged, is_in_charge = row
        memory = jnp.where(is_in_charge, memory, logged_memory)
        asked = rule.asked(memory, observation)
        correction = jnp.where(rule.clipped(asked) == logged, 0, logged - asked)
        return rule(memory, observation, correction)[0], correction * is_in_charge

    return jax.lax.scan(step, memories[0], (memories, observations, actions, is_in_charge))[1]


@light_jit()
def _rows(rule: Rule, observations: Array, actions: Array) -> Array:
    return jax.vmap(rule.row)(observations, actions)
