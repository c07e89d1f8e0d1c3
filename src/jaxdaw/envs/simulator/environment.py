"""An ensemble and a record as a JAX environment."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.core.spaces import Box, Space
from jaxdaw.envs.simulator.caution import Caution, Quirks, logged_rewards
from jaxdaw.envs.simulator.ensemble import Drive, Ensemble, Numbers, Past, encoded, single_steps
from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.envs.simulator.starts import following_rows, starting_rows
from jaxdaw.settings.expressions import parse_expression


class State(NamedTuple):
    past: Past
    row: Int[Array, ""]
    member: Int[Array, ""]
    action: Float[Array, " actions"]
    """That of the step which led here."""
    outcomes: Float[Array, " outcomes"]
    quirks: Quirks | None


class Replayed(NamedTuple):
    """What each logged row gives to a simulated step."""

    observed: Float[Numbers, "rows observed"]
    """The disturbances and the hour."""
    clock: Float[Numbers, "rows 2"]
    residuals: Float[Numbers, "rows members targets"]
    """They are standardised."""
    following: Int[Numbers, " rows"]


@dataclass(frozen=True, eq=False)
class Simulator:
    """An episode plays one member from a logged state, and replays the rows that follow.

    It replays the member's residuals as well as the disturbances. They stand for noise and for all that was not logged,
    and in automatic the logged actions give back the log itself.
    """

    signals: Signals
    ensemble: Ensemble
    record: Record
    max_steps: int
    caution: float = 1.0
    """The weight of `Caution.charge`. At 0, the reward is the user's formula alone, and episodes have no quirks."""
    fingerprint: str | None = None
    """That of the folder which it came from."""
    keeps_order: bool = False
    """Whether an episode goes on over a cut with the next row, and not with one that is like the last."""

    def __post_init__(self) -> None:
        # These run programs of their own, which they cannot do while `step` is being traced.
        _ = self._replayed, self._caution

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.signals.feature_names

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.signals.action_names

    @property
    def limits(self) -> list[str]:
        return list(self.signals.limits)

    @property
    def observation_space(self) -> gymnasium.spaces.Box:
        unbounded = np.full(len(self.feature_names) - 1, np.inf)
        return gymnasium.spaces.Box(np.array([*-unbounded, 0], np.float32), np.array([*unbounded, 24], np.float32))

    @property
    def action_space(self) -> gymnasium.Space:
        space = self.signals.action_space
        if isinstance(space, Box):
            low, high = (np.full(space.shape, end, np.float32) for end in (space.low, space.high))
            return gymnasium.spaces.Box(low, high)
        if not space.shape:
            return gymnasium.spaces.Discrete(space.sizes[0], start=space.starts[0])
        return gymnasium.spaces.MultiDiscrete(list(space.sizes), start=list(space.starts))

    @property
    def run_action_space(self) -> Space:
        """What Gymnasium cannot state: choices such as 0, 50 and 100, or that a rule's action is clipped."""
        space = self.signals.action_space
        if not isinstance(space, Box):
            return space
        return Box(space.shape, space.dtype, (-np.inf,), (np.inf,), inner_bounds=(space.low, space.high))

    def reset(self, key: PRNGKeyArray) -> tuple[State, Float[Array, " features"]]:
        rows, pasts = self._starts
        counts = np.array([len(rows), self.ensemble.members], np.float32)
        shares = jax.random.uniform(key, (4,))
        start, member = jnp.minimum(shares[:2] * counts, counts - 1).astype(jnp.int32)
        row = _at(rows, start)
        quirks = self._caution.quirks(shares[2:], _at(self.record.actions[rows], start)) if self.caution else None
        return self._started(_at(pasts, start), row, member, quirks)

    def start(self, row: Any, member: Any) -> tuple[State, Float[Array, " features"]]:
        """As `reset`, at a chosen row of the record."""
        pasts, _ = self._logged
        return self._started(_at(pasts, row), jnp.int32(row), jnp.int32(member), quirks=None)

    def step(self, key: Any, state: State, action: Any) -> tuple[State, Float[Array, " features"], Array, bool]:
        signals = self.signals
        count = len(signals.states)
        action = self._applied(action)
        quirks, felt = (None, action) if state.quirks is None else state.quirks.felt(action)
        drive = self._drive(state, self._applied(felt))
        predicted = jax.tree.map(jnp.asarray, self.ensemble.networks).predict_all(state.past, drive)
        is_played = jnp.arange(self.ensemble.members) == state.member
        replayed = predicted + _at(self._replayed.residuals, state.row)
        targets = jnp.where(is_played[:, None], replayed, 0).sum(axis=0)
        following = State(
            past=state.past.after(drive, targets[:count]),
            row=_at(self._replayed.following, state.row),
            member=state.member,
            action=action,
            outcomes=jnp.asarray(self.ensemble.scales.targets.raw(targets))[count:],
            quirks=quirks,
        )
        observation = self._observation(following)
        reward = self._reward(self._named(self._observation(state)) | self.info(following))
        if self.caution:
            reward -= self.caution * self._caution.charge(self._named(observation) | self.info(following), predicted)
        return following, observation, reward, False

    def info(self, state: State) -> dict[str, Array]:
        names = (*self.signals.actions, *self.signals.outcomes)
        return dict(zip(names, (*state.action, *state.outcomes), strict=True))

    def _applied(self, action: Any) -> Float[Array, " actions"]:
        space = self.signals.action_space
        numbers = jnp.asarray(action, jnp.float32).reshape(-1)
        return jnp.clip(numbers, jnp.array(space.low), jnp.array(space.high)) if isinstance(space, Box) else numbers

    def _started(self, past: Past, row: Array, member: Array, quirks: Quirks | None) -> tuple[State, Array]:
        action, outcomes = (jnp.zeros(len(names)) for names in (self.signals.actions, self.signals.outcomes))
        state = State(past, row, member, action, outcomes, quirks)
        return state, self._observation(state)

    def _drive(self, state: State, action: Float[Array, " actions"]) -> Drive:
        scales = self.ensemble.scales
        return Drive(
            actions=scales.actions.standard(encoded(self.signals.action_space, action, jnp)),
            disturbances=scales.disturbances.standard(_at(self._replayed.observed, state.row)[:-1]),
            clock=_at(self._replayed.clock, state.row),
        )

    def _observation(self, state: State) -> Float[Array, " features"]:
        states = self.ensemble.scales.states(self.signals).raw(state.past.states)
        observed = _at(self._replayed.observed, state.row)
        hour = observed[-1:] if state.quirks is None else (observed[-1:] + state.quirks.hours) % 24
        return jnp.concatenate([states, observed[:-1], hour])

    def _named(self, observation: Float[Array, " features"]) -> dict[str, Array]:
        return dict(zip(self.feature_names, observation, strict=True))

    def _reward(self, row: dict[str, Array]) -> Array:
        """A formula may have no value at a simulated row, as a root of a level below zero has none."""
        reward = parse_expression(self.signals.reward, "reward").value(row, jnp)
        return jnp.where(jnp.isfinite(reward), reward, logged_rewards(self.signals, self.record).min())

    @functools.cached_property
    def _logged(self) -> tuple[Past, Drive]:
        return self.ensemble.logged(self.record)

    @functools.cached_property
    def _replayed(self) -> Replayed:
        _, drives = self._logged
        residuals = self.ensemble.residuals(self.record) * self.ensemble.scales.targets.gain
        observed = np.column_stack([self.record.disturbances, self.record.hour])
        following = np.roll(np.arange(self.record.rows, dtype=np.int32), -1)
        if not self.keeps_order:
            following = following_rows(self.signals, self.record, self.ensemble.lags)
        return Replayed(observed, drives.clock, without_upsets(residuals, self.record.upset), following)

    @functools.cached_property
    def _caution(self) -> Caution:
        predicted = np.asarray(single_steps(self.ensemble.networks, *self._logged))
        return Caution.of(self.ensemble, self.record, predicted)

    @functools.cached_property
    def _starts(self) -> tuple[Int[np.ndarray, " starts"], Past]:
        rows = starting_rows(self.signals, self.record, self.ensemble.lags)
        pasts, _ = self._logged
        return rows, Past(*(column[rows] for column in pasts))


def without_upsets(
    residuals: Float[np.ndarray, "rows members targets"], upset: Bool[np.ndarray, " rows"]
) -> Float[np.ndarray, "rows members targets"]:
    """Shrinks those of the operators' moves to the size of the rest.

    What they have beyond that size is a member's own error. It would come back as upsets that the plant never had.
    """
    if upset.all() or not upset.any():
        return residuals
    calm_size, upset_size = (np.abs(residuals[rows]).mean(axis=0, keepdims=True) for rows in (~upset, upset))
    shares = np.divide(calm_size, upset_size, out=np.ones_like(calm_size), where=upset_size > calm_size)
    return np.where(upset[:, None, None], shares * residuals, residuals)


def _at(tables: Any, row: Any) -> Any:
    return jax.tree.map(lambda table: jnp.asarray(table)[row], tables)
