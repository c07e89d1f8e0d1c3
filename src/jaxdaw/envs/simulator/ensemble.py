"""Several small networks, each of which predicts a plant's next states and its outcomes from its recent past.

A network reads the present row, the last `lags` rows, and moving averages that reach much further back. It has a linear
path, and one layer of `units` beside it.
"""

import itertools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.signal
from jaxtyping import Array, Float, Int

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.spaces import Choices, Space
from jaxdaw.envs.simulator.record import Record, Signals

AVERAGING_STEPS = np.array([4, 16, 64], np.float32)
# A state that runs away stops at this many standard deviations, so that all stays finite.
_FURTHEST = 100.0
# In a shorter log, the hour would stand for whatever happened then.
_LEAST_DAYS_FOR_HOUR = 5
_DAY_SECONDS = 86_400

Numbers = Array | np.ndarray


class Shape(NamedTuple):
    lags: int
    units: int


class Scale(NamedTuple):
    """Standardises columns. One that the networks must not read has a `gain` of 0."""

    mean: Float[Numbers, " columns"]
    std: Float[Numbers, " columns"]
    gain: Float[Numbers, " columns"]

    @staticmethod
    def of(columns: Float[np.ndarray, "rows columns"], ignored: Any = False) -> "Scale":
        std = columns.std(axis=0, dtype=float)
        varies = np.ptp(columns, axis=0) > 0
        gain = (varies & ~np.asarray(ignored, bool)) / np.where(varies, std, 1)
        return Scale(*np.array([columns.mean(axis=0, dtype=float), std, gain], np.float32))

    def standard(self, raw: Float[Numbers, "*batch columns"]) -> Float[Numbers, "*batch columns"]:
        return (raw - _like(self.mean, raw)) * _like(self.gain, raw)

    def raw(self, standard: Float[Numbers, "*batch columns"]) -> Float[Numbers, "*batch columns"]:
        return standard * _like(self.std, standard) + _like(self.mean, standard)


class Scales(NamedTuple):
    targets: Scale
    """Of the states, and then the outcomes."""
    actions: Scale
    disturbances: Scale
    clock: Scale

    @staticmethod
    def of(signals: Signals, record: Record) -> "Scales":
        # A set point moves nothing but the rule in use. A network would credit it with the action's effect.
        wanted = [name for _, name in signals.set_points]
        is_short = record.rows * signals.step_seconds < _LEAST_DAYS_FOR_HOUR * _DAY_SECONDS
        return Scales(
            targets=Scale.of(record.targets),
            actions=Scale.of(np.asarray(encoded(signals.action_space, record.actions, np))),
            disturbances=Scale.of(record.disturbances, ignored=[name in wanted for name in signals.disturbances]),
            clock=Scale.of(_on_dial(record.hour), ignored=is_short),
        )

    def states(self, signals: Signals) -> Scale:
        return Scale(*(part[: len(signals.states)] for part in self.targets))


class Past(NamedTuple):
    """All that a network knows before it is given a row's action and disturbances. It is standardised."""

    states: Float[Numbers, "*batch states"]
    lagged: Float[Numbers, "*batch lagged"]
    """The states, action and disturbances of each earlier row, the latest first."""
    averages: Float[Numbers, "*batch averages"]

    def inputs(self, drive: "Drive") -> Float[Array, "*batch inputs"]:
        return jnp.concatenate([self.states, *drive, self.lagged, self.averages], axis=-1)

    def after(self, drive: "Drive", states: Float[Array, " states"]) -> "Past":
        row = jnp.concatenate([self.states, drive.actions, drive.disturbances])
        rates = np.repeat(1 / AVERAGING_STEPS, len(row))
        averages = self.averages + rates * (jnp.tile(row, len(AVERAGING_STEPS)) - self.averages)
        return Past(states, jnp.concatenate([row, self.lagged[: -len(row)]]), averages)


class Drive(NamedTuple):
    """What acts on the plant in a step. It is standardised."""

    actions: Float[Numbers, "*batch actions"]
    disturbances: Float[Numbers, "*batch disturbances"]
    clock: Float[Numbers, "*batch 2"]


class Networks(NamedTuple):
    """The members' weights. A network gives the change in each state, and each outcome."""

    linear: Float[Numbers, "*members inputs targets"]
    bias: Float[Numbers, "*members targets"]
    hidden: Float[Numbers, "*members inputs units"]
    hidden_bias: Float[Numbers, "*members units"]
    output: Float[Numbers, "*members units targets"]
    reach: Float[Numbers, "*members 2 inputs"]
    """The bounds at which inputs are held. Far beyond the logged states, the feedback in a linear path can explode."""

    def change(self, inputs: Float[Array, " inputs"]) -> Float[Array, " targets"]:
        """One member's change in each state, and its outcomes."""
        targets = len(self.bias)
        sums = inputs @ jnp.concatenate([self.linear, self.hidden], axis=1)
        activations = jnp.tanh(sums[targets:] + self.hidden_bias)
        return sums[:targets] + self.bias + activations @ self.output

    def predict(self, past: Past, drive: Drive) -> Float[Array, " targets"]:
        """One member's next states and outcomes."""
        change = self.change(jnp.clip(past.inputs(drive), *self.reach))
        unchanged = jnp.pad(past.states, (0, len(change) - len(past.states)))
        return jnp.clip(unchanged + change, -_FURTHEST, _FURTHEST)

    def predict_all(self, past: Past, drive: Drive) -> Float[Array, "members targets"]:
        # The members have one reach. If they share their inputs, one product serves them all.
        axes: Any = jax.tree.map(lambda _: 0, self)._replace(reach=None)
        return jax.vmap(Networks.predict, in_axes=(axes, None, None))(self._replace(reach=self.reach[0]), past, drive)


class Ensemble(eqx.Module):
    networks: Networks
    scales: Scales
    signals: Signals = eqx.field(static=True)
    lags: int = eqx.field(static=True)

    @property
    def members(self) -> int:
        return len(self.networks.bias)

    @property
    def shape(self) -> Shape:
        return Shape(self.lags, self.networks.hidden.shape[-1])

    def only(self, members: np.ndarray) -> "Ensemble":
        return Ensemble(rows_of(self.networks, members), self.scales, self.signals, self.lags)

    def logged(self, record: Record) -> tuple[Past, Drive]:
        return logged(self.signals, self.scales, self.lags, record)

    def inputs(self, record: Record) -> Float[np.ndarray, "rows inputs"]:
        """What the networks read at each logged row."""
        return logged_inputs(*self.logged(record))

    def residuals(self, record: Record) -> Float[np.ndarray, "rows members targets"]:
        """What happened in each step, less what was predicted. It is 0 where a cut hides either."""
        past, drive = self.logged(record)
        predicted = self.scales.targets.raw(np.asarray(single_steps(self.networks, past, drive)))
        is_whole = (record.age >= self.lags) & ~np.roll(record.first, -1)
        return np.where(is_whole[:, None, None], record.targets[:, None] - predicted, 0)

    def rolled_out(
        self, record: Record, starts: Int[np.ndarray, " starts"], steps: int, held: np.ndarray | None = None
    ) -> Float[np.ndarray, "starts steps members targets"]:
        """The `targets` that each member predicts from each start, under the record's actions and disturbances.

        A `held` action replaces the record's from each start on.
        """
        past, drive = self.logged(record)
        if held is not None:
            action = self.scales.actions.standard(encoded(self.signals.action_space, held, np))
            drive = drive._replace(actions=np.tile(action, (record.rows, 1)))
        rows = (starts[:, None] + np.arange(steps)) % record.rows
        predicted = free_rollouts(self.networks, rows_of(past, starts), rows_of(drive, rows))
        return np.asarray(self.scales.targets.raw(np.asarray(predicted)))


@light_jit()
def single_steps(networks: Networks, past: Past, drive: Drive) -> Float[Array, "rows members targets"]:
    return jax.vmap(networks.predict_all)(past, drive)


@light_jit()
def free_rollouts(networks: Networks, past: Past, drives: Drive) -> Float[Array, "starts steps members targets"]:
    """`past` has a row for each start, and `drives` has one for each step of each."""

    def rollout(member: Networks, past: Past, drives: Drive) -> Array:
        def step(past: Past, drive: Drive) -> tuple[Past, Array]:
            predicted = member.predict(past, drive)
            return past.after(drive, predicted[: len(past.states)]), predicted

        return jax.lax.scan(step, past, drives)[1]

    of_members = jax.vmap(rollout, in_axes=(0, None, None), out_axes=1)
    return jax.vmap(of_members, in_axes=(None, 0, 0))(networks, past, drives)


def logged(signals: Signals, scales: Scales, lags: int, record: Record) -> tuple[Past, Drive]:
    """Each row as the networks meet it. The rows before a stretch repeat its first."""
    states = scales.states(signals).standard(record.states)
    drive = Drive(
        actions=scales.actions.standard(encoded(signals.action_space, record.actions, np)),
        disturbances=scales.disturbances.standard(record.disturbances),
        clock=scales.clock.standard(_on_dial(record.hour)),
    )
    rows = np.concatenate([states, drive.actions, drive.disturbances], axis=1)
    earlier = np.arange(record.rows)[:, None] - np.minimum(np.arange(1, lags + 1), record.age[:, None])
    cuts = np.flatnonzero(record.follows_long_gap(signals.step_seconds))
    averages = [_averages(rows[start:end]) for start, end in itertools.pairwise([*cuts, record.rows])]
    return Past(states, rows[earlier].reshape(record.rows, -1), np.concatenate(averages, dtype=np.float32)), drive


def logged_inputs(past: Past, drive: Drive) -> Float[np.ndarray, "rows inputs"]:
    """`Past.inputs` on the host."""
    return np.concatenate([past.states, *drive, past.lagged, past.averages], axis=-1)


def encoded(space: Space, actions: Float[Numbers, "*batch size"], xp: Any) -> Float[Numbers, "*batch columns"]:
    """A choice becomes a flag for each of its values but the first, since its effect need not grow with its number."""
    if not isinstance(space, Choices):
        return actions
    places = [place for place, values in enumerate(space.values) for _ in values[1:]]
    values = np.array([value for values in space.values for value in values[1:]], np.float32)
    return xp.asarray(actions[..., np.array(places, int)] == _like(values, actions), np.float32)


def rows_of(columns: Any, rows: Any) -> Any:
    return jax.tree.map(lambda column: column[rows], columns)


def _averages(rows: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows averages"]:
    """Those of the rows before each, as `Past.after` keeps them."""
    changes = rows - rows[0]
    averages = [scipy.signal.lfilter([0, rate], [1, rate - 1], changes, axis=0) for rate in 1 / AVERAGING_STEPS]
    return np.concatenate([rows[0] + each for each in averages], axis=1)


def _on_dial(hour: Float[np.ndarray, " rows"]) -> Float[np.ndarray, "rows 2"]:
    angle = hour * np.float32(2 * np.pi / 24)
    return np.column_stack([np.sin(angle), np.cos(angle)])


def _like(columns: Float[Numbers, " columns"], batch: Numbers) -> Numbers:
    """Gives `columns` the rank of `batch`."""
    return columns.reshape(*[1] * (batch.ndim - 1), -1)
