"""Settings of Tandem DQN."""

from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.fields import setting, settings_class, walk
from jaxdaw.settings.groups import Network, Optimiser, Rewards, check_quantiles
from jaxdaw.settings.shared import shared

Loss = Literal["double_q", "double_q_v", "double_q_p", "double_q_pv", "q_regression", "qr", "sarsa", "mc_return", "cql"]


@settings_class
class TandemLearner:
    """One of the two. Each has its own online network, target network and optimiser."""

    loss: Loss = setting(
        "double_q",
        "double_q; double_q_v, double_q_p or double_q_pv, which take the target's value, its action or both from "
        "the other learner; q_regression, which copies the other's values; qr; sarsa; mc_return; or cql.",
    )
    conservatism: float = setting(0.5, "In cql, the weight of lowering the values of other actions.", at_least=0)
    error_clip: float | None = setting(None, "Limits an error's gradient, in double_q*, sarsa and cql.", above=0)
    quantiles: int | None = setting(None, "Quantiles of each action's return, for qr.", at_least=1, at_most=10_000)
    network: Network = setting(Network(hidden=(64, 64)), "The Q-network.")
    optimiser: Optimiser = setting(Optimiser(epsilon=3.125e-4, final_rate_share=0.05), "Its optimiser.")


@settings_class
class Fork:
    """Until a fork the passive learner is a copy of the active one. After it, the active one stops improving."""

    kind: Literal["none", "fixed_policy", "fixed_replay", "groundhog_day", "policy_evaluation"] = setting(
        "none",
        "none; fixed_policy: the active learner acts, but learns no more; fixed_replay: nor is anything more stored; "
        "groundhog_day: it learns, but is put back at times; policy_evaluation: fixed_policy, with sarsa or mc_return.",
    )
    share: float = setting(0.25, "Share of the run before the fork.", at_least=0, below=1)
    epsilon: float | None = setting(None, "Epsilon after the fork, in place of the schedule's.", at_least=0, at_most=1)
    day_steps: int = setting(10_000, "Steps in a groundhog day.", traced=True, at_least=1, at_most=2**30)


@settings_class
class Tandem:
    """Two Q-learners train on the same batches, but only the active one acts. A tick is one step of every copy."""

    name: ClassVar[str] = "tandem"
    implementation: ClassVar[str] = "jaxdaw.agents.tandem.agent:TandemAgent"
    parts: ClassVar[tuple[str, ...]] = ("network", "optimiser", "learning_rate", "epsilon")
    policy_parts: ClassVar[tuple[str, ...]] = ("network",)
    main_policy: ClassVar[str] = "active"
    often_changed: ClassVar[str] = "gamma capacity passive.loss tied_layers own_data_share fork.kind"
    tiny: ClassVar[dict[str, Any]] = {
        "envs": 1,
        "batch_size": 4,
        "prefill_steps": 16,
        "update_ticks": 4,
        "capacity": 64,
        "passive_capacity": None,
        "episode_steps": 8,
        "fork.share": 0.75,
    }

    envs: int = shared("envs", 4)
    gamma: float = shared("gamma", 0.99)
    n_step: int = shared("n_step", 1)
    duelling: bool = setting(False, "Split both learners' Q into a state value and advantages.")
    rewards: Rewards = setting(Rewards(), "What is learned from.")
    batch_size: int = setting(64, "Transitions in a batch.", at_least=1, at_most=2**20)
    update_ticks: int = shared("update_ticks", 1)
    prefill_steps: int = shared("prefill_steps", 1000)
    target_updates: int = shared("target_updates", 100)
    capacity: int = setting(50_000, "Transitions of finished episodes that replay keeps.", at_least=1, at_most=2**29)
    episode_steps: int = setting(
        1000, "Room for an unfinished episode. A longer one has its returns cut short.", at_least=1, at_most=2**29
    )
    epsilon_start: float = setting(1.0, "Chance of a random action until learning starts.", at_least=0, at_most=1)
    epsilon_end: float = setting(0.05, "That chance once it has fallen.", at_least=0, at_most=1)
    epsilon_share: float = setting(0.3, "Share of the run over which epsilon falls.", at_least=0)
    eval_epsilon: float = setting(0.01, "That chance in evaluations that are not greedy.", at_least=0, at_most=1)
    normalise_observations: bool = shared("normalise_observations", True)
    observation_centres: tuple[float, ...] = setting((), "In place of that, subtract these.")
    observation_widths: tuple[float, ...] = setting((), "In place of that, divide by these.", above=0)
    active: TandemLearner = setting(TandemLearner(), "The learner that acts.")
    passive: TandemLearner = setting(TandemLearner(), "The learner that only watches.")
    training: Literal["active_passive", "active", "passive"] = setting(
        "active_passive", "Whose optimiser steps: active_passive, active or passive."
    )
    same_start: bool = setting(False, "Draw both learners' first weights from one key.")
    tied_layers: int = setting(0, "The passive network takes this many first layers from the active.", at_least=0)
    passive_capacity: int | None = setting(
        None, "The passive learner draws its own batches, from this many transitions.", at_least=1, at_most=2**29
    )
    passive_updates: int = setting(1, "Its updates for each active one, on fresh batches.", at_least=1, at_most=1024)
    own_data_share: float | None = setting(
        None, "It also plays, as many steps again, and this share of its samples is its own.", at_least=0, at_most=1
    )
    fork: Fork = setting(Fork(), "A point at which the active learner stops.")

    @property
    def copies(self) -> int:
        """The passive learner's own copies of the environment come after the active one's."""
        return self.envs if self.own_data_share is None else 2 * self.envs

    @property
    def scales_observations(self) -> bool:
        return bool(self.observation_centres or self.observation_widths)

    @property
    def freezes_replay(self) -> bool:
        return self.fork.kind == "fixed_replay"

    @property
    def memory_hints(self) -> dict[str, str]:
        capacity = "agent.passive_capacity" if (self.passive_capacity or 0) > self.capacity else "agent.capacity"
        waiting = self.envs * self.episode_steps > self.capacity
        return {"replay": "agent.envs or agent.episode_steps" if waiting else capacity, "working": "agent.batch_size"}

    def check(self) -> None:
        for role in ("active", "passive"):
            check_quantiles(getattr(self, role), f"{role}.")
            if self.n_step > 1 and getattr(self, role).loss == "sarsa":
                raise InputError(f"n_step is {self.n_step}, but {role}.loss is sarsa, which needs 1.")
        for name in ("capacity", "passive_capacity"):
            if (capacity := getattr(self, name) or self.capacity) < max(self.batch_size, self.envs):
                raise InputError(
                    f"{name} is {capacity}, but must hold one batch (batch_size = {self.batch_size}) and one tick "
                    f"(envs = {self.envs}). Raise it, or lower those."
                )
        if self.envs * self.episode_steps > 2**30:
            raise InputError("envs x episode_steps is over 2^30, and replay must hold that many. Lower either.")
        if self.passive_updates > 1 and self.training == "active":
            raise InputError(f"passive_updates is {self.passive_updates}, but training is active, so it makes none.")
        if self.fork.epsilon is not None and self.fork.kind == "none":
            raise InputError("fork.epsilon is set, but there is no fork. Set fork.kind.")
        if self.tied_layers:
            self._check_ties()
        if self.fork.kind != "none":
            self._check_fork()

    def _check_ties(self) -> None:
        if self.active.quantiles or self.passive.quantiles:
            raise InputError(f"tied_layers is {self.tied_layers}, but needs two networks without quantiles.")
        if self.active.network.fourier_features or self.passive.network.fourier_features:
            raise InputError(f"tied_layers is {self.tied_layers}, but Fourier features cannot be tied.")
        alike = ("network.activation", "network.convolutions", "network.cnn", "network.layer_norm")
        self._require_equal(f"tied_layers is {self.tied_layers}", alike)

    def _check_fork(self) -> None:
        cause = f"fork.kind is {self.fork.kind}"
        self._require_equal(cause, ("network.", "quantiles", "optimiser.kind", "optimiser.max_gradient_norm"))
        if self.training != "active_passive":
            raise InputError(f"{cause}, which decides who trains. Leave training at active_passive.")
        if self.fork.kind == "policy_evaluation" and self.passive.loss not in ("sarsa", "mc_return"):
            raise InputError(f"{cause}, so passive.loss must be sarsa or mc_return, not {self.passive.loss}.")

    def _require_equal(self, cause: str, prefixes: tuple[str, ...]) -> None:
        for (name, _, active), (_, _, passive) in zip(walk(self.active), walk(self.passive), strict=True):
            if name.startswith(prefixes) and active != passive:
                raise InputError(f"{cause}, so active.{name} ({active}) and passive.{name} ({passive}) must be equal.")
