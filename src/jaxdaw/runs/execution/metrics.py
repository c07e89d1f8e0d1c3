"""What happened since the last log row, counted inside the compiled program."""

import dataclasses
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdaw.core.clock import shared
from jaxdaw.core.packing import Arrays
from jaxdaw.core.steps import Step

WINDOW = 1024
EPISODE_COLUMNS = ("episodes", "episode_return", "episode_length")


class MetricAccumulator(eqx.Module):
    ticks: Int[Array, ""]
    rounds: Int[Array, ""]
    """Calls of the agent's `learn`."""
    episode_sums: Float[Array, "envs 3"]
    """The count, the total return and the total length of the episodes that each copy has finished."""
    metric_sums: Float[Array, " metrics+1"]
    """The last counts the calls that had something to learn from."""
    rewards: Float[Array, " window"]
    """The first copy's latest rewards. These and `losses` give medians and histograms."""
    losses: Float[Array, " window"]
    info_sums: Float[Array, "2 names"] | None
    """The totals of the environment's info, and how many steps had each."""
    largest_reward: Float[Array, ""]
    names: tuple[str, ...] = eqx.field(static=True)

    @staticmethod
    def empty(envs: int, names: Sequence[str], infos: int) -> "MetricAccumulator":
        return MetricAccumulator(
            ticks=jnp.int32(0),
            rounds=jnp.int32(0),
            episode_sums=jnp.zeros((envs, 3)),
            metric_sums=jnp.zeros(len(names) + 1),
            rewards=jnp.zeros(WINDOW),
            losses=jnp.zeros(WINDOW),
            info_sums=jnp.zeros((2, infos)) if infos else None,
            largest_reward=jnp.float32(0),
            names=tuple(names),
        )

    def field_names(self) -> list[str]:
        return list(self.names)

    def repacked(self, arrays: Arrays, stored: Sequence[str]) -> Arrays:
        """A metric that is new since the checkpoint missed part of the open log row, so it has no mean there."""
        *sums, count = arrays["metric_sums"].T
        known = dict(zip(stored, sums, strict=True)) if len(stored) == len(sums) else {}
        missing = np.where(count > 0, np.float32("nan"), count)
        return {"metric_sums": np.stack([*(known.get(name, missing) for name in self.names), count], axis=1)}

    def with_step(
        self, step: Step, episodes: Float[Array, "envs 2"]
    ) -> tuple["MetricAccumulator", Float[Array, "envs 2"]]:
        """Also advances `episodes`: the return and length so far of those in flight."""
        reward = step.reached.reward
        ended = (step.terminated | step.truncated)[:, None]
        episodes = episodes + jnp.stack([reward, jnp.ones_like(reward)], axis=1)
        counted = jnp.pad(episodes, ((0, 0), (1, 0)), constant_values=1)
        info_sums = self.info_sums
        if step.info is not None and info_sums is not None:
            given = ~jnp.isnan(step.info)
            info_sums = info_sums + jnp.stack([jnp.where(given, step.info, 0), given]).sum(1)
        accumulated = dataclasses.replace(
            self,
            ticks=self.ticks + 1,
            episode_sums=self.episode_sums + jnp.where(ended, counted, 0),
            rewards=self.rewards.at[shared(self.ticks) % WINDOW].set(reward[0], mode="promise_in_bounds"),
            info_sums=info_sums,
            largest_reward=jnp.maximum(self.largest_reward, jnp.abs(reward).max()),
        )
        return accumulated, jnp.where(ended, 0, episodes)

    def with_update(self, metrics: Float[Array, " sums"], loss: Float[Array, ""]) -> "MetricAccumulator":
        losses = self.losses.at[shared(self.rounds) % WINDOW].set(loss, mode="promise_in_bounds")
        return dataclasses.replace(self, rounds=self.rounds + 1, metric_sums=self.metric_sums + metrics, losses=losses)

    def means(self, metrics: Sequence[str]) -> dict[str, float | None]:
        """One seed's log row. `metrics` names the agent's, then any info. A mean over nothing is missing, never 0."""
        episodes, *totals = np.asarray(self.episode_sums, float).sum(axis=0).tolist()
        *sums, rounds = np.asarray(self.metric_sums).tolist()
        values = [int(episodes), *(total / episodes if episodes else None for total in totals)]
        values += [total / rounds if rounds and not np.isnan(total) else None for total in sums]
        if self.info_sums is not None:
            values += [total / count if count else None for total, count in np.asarray(self.info_sums).T.tolist()]
        return dict(zip((*EPISODE_COLUMNS, *metrics), values, strict=True))

    def samples(self) -> dict[str, np.ndarray]:
        rewards = np.asarray(self.rewards)
        losses = np.asarray(self.losses)
        return {"reward": rewards[: int(self.ticks)], "loss": losses[: int(self.rounds)]}
