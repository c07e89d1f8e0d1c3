"""Settings of Tandem DQN."""

from collections.abc import Container, Iterator
from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.effects import Inert, Situation, inert, inert_inside, prefixed, replaced_by
from jaxdaw.settings.fields import setting, settings_class, walk
from jaxdaw.settings.groups import Network, Optimiser, Rewards, inert_in_network
from jaxdaw.settings.losses import DoubleQ, check_quantiles, inert_in_loss, tandem_loss_kinds
from jaxdaw.settings.q_learning import normalise_rewards, unbiased_mean
from jaxdaw.settings.shared import (
    FIXED_SCALE,
    NO_BOOTSTRAP,
    ONLY_STOCHASTIC_PLAY,
    inert_epsilons,
    inert_normalisation,
    shared,
)

_LOSS_PARTS = ("loss", "active_loss", "passive_loss")


@settings_class
class TandemLearner:
    """The active or the passive learner. Each has its own online network, target network and optimiser."""

    loss: Any = setting(
        DoubleQ(),
        "The loss. double_q is Double DQN's. double_q_v, double_q_p and double_q_pv take the target's value, its "
        "action or both from the other learner. q_regression copies the other learner's values. qr is quantile "
        "regression, sarsa bootstraps from the action taken, mc_return fits Monte Carlo returns, and cql is "
        "conservative Q-learning.",
        kinds=tandem_loss_kinds,
    )
    conservatism: float = setting(
        0.5, "In cql, the weight of the loss that lowers the values of actions that were not taken.", at_least=0
    )
    error_clip: float | None = setting(
        None, "Limits the gradient of each TD error, in the double_q losses, sarsa and cql.", above=0
    )
    quantiles: int | None = shared("quantiles", None)
    unbiased_mean: bool = unbiased_mean()
    network: Network = setting(Network(hidden=(64, 64)), "The Q-network.")
    optimiser: Optimiser = setting(Optimiser(epsilon=3.125e-4, final_rate_share=0.05), "The Q-network's optimiser.")

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from inert_in_network(self, "network", situation)
        yield from inert_inside(self, "optimiser", situation)


@settings_class
class Fork:
    """Until a fork the passive learner is a copy of the active one. After it, the active one stops improving."""

    kind: Literal["none", "fixed_policy", "fixed_replay", "groundhog_day", "policy_evaluation"] = setting(
        "none",
        "What the active learner does after the fork. With none there is no fork. With fixed_policy it acts, but "
        "learns no more. With fixed_replay nothing more is stored either. With groundhog_day it learns, but is reset "
        "every day_steps. policy_evaluation is fixed_policy with a passive loss of sarsa or mc_return.",
    )
    share: float = setting(0.25, "Share of the run before the fork.", at_least=0, below=1)
    epsilon: float | None = setting(None, "Epsilon after the fork, in place of the schedule's.", at_least=0, at_most=1)
    day_steps: int = setting(
        10_000,
        "With groundhog_day, the steps between resets of the active learner.",
        traced=True,
        at_least=1,
        at_most=2**30,
    )

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        if self.kind == "none":
            yield from inert("share", "day_steps", because="there is no fork. Set fork.kind")
        elif self.kind != "groundhog_day":
            yield Inert("day_steps", "fork.kind is not groundhog_day")


@settings_class
class Tandem:
    """Two Q-learners train on the same batches, but only the active one acts. A tick is one step of every copy."""

    name: ClassVar[str] = "tandem"
    implementation: ClassVar[str] = "jaxdaw.agents.tandem.agent:TandemAgent"
    parts: ClassVar[tuple[str, ...]] = ("network", *_LOSS_PARTS, "optimiser", "learning_rate", "epsilon")
    policy_parts: ClassVar[tuple[str, ...]] = ("network",)
    main_policy: ClassVar[str] = "active"
    often_changed: ClassVar[str] = "gamma capacity passive.loss.kind tied_layers own_data_share fork.kind"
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
    rewards: Rewards = setting(Rewards(), "How rewards are changed for learning.")
    batch_size: int = setting(64, "Transitions in a batch.", at_least=1, at_most=2**20)
    update_ticks: int = shared("update_ticks", 1)
    prefill_steps: int = shared("prefill_steps", 1000)
    target_updates: int = shared("target_updates", 100)
    capacity: int = setting(50_000, "Transitions of finished episodes that replay keeps.", at_least=1, at_most=2**29)
    episode_steps: int = setting(
        1000,
        "Steps of an unfinished episode that replay can hold. A longer one has its returns cut short.",
        at_least=1,
        at_most=2**29,
    )
    epsilon_start: float = setting(1.0, "Chance of a random action until learning starts.", at_least=0, at_most=1)
    epsilon_end: float = shared("epsilon_end", 0.05)
    epsilon_share: float = setting(0.3, "Share of the run over which epsilon falls.", at_least=0)
    eval_epsilon: float = setting(
        0.01, "Chance of a random action in evaluations that are not greedy.", at_least=0, at_most=1
    )
    normalise_observations: bool = shared("normalise_observations", True)
    normalise_rewards: bool = normalise_rewards()
    observation_centres: tuple[float, ...] = setting(
        (), "In place of running statistics, subtract these from the observation."
    )
    observation_widths: tuple[float, ...] = setting(
        (), "In place of running statistics, divide the observation by these.", above=0
    )
    active: TandemLearner = setting(TandemLearner(), "The learner that acts.")
    passive: TandemLearner = setting(TandemLearner(), "The learner that only learns from what the active one did.")
    training: Literal["active_passive", "active", "passive"] = setting(
        "active_passive", "Which learners are trained: active_passive for both, active or passive."
    )
    same_start: bool = setting(False, "Draw both learners' initial weights from the same random key.")
    tied_layers: int = setting(
        0, "The passive network copies this many of its first layers from the active one.", at_least=0
    )
    passive_capacity: int | None = setting(
        None,
        "If set, the passive learner draws its own batches, from this many of the latest transitions.",
        at_least=1,
        at_most=2**29,
    )
    passive_updates: int = setting(
        1, "The passive learner's updates for each active update, on fresh batches.", at_least=1, at_most=1024
    )
    own_data_share: float | None = setting(
        None,
        "If set, the passive learner plays as many steps as the active one, and this share of its samples is its own.",
        at_least=0,
        at_most=1,
    )
    fork: Fork = setting(Fork(), "A point in the run at which the active learner stops improving.")

    @property
    def copies(self) -> int:
        """How many copies of the environment are played. The passive learner's come after the active one's."""
        return self.envs if self.own_data_share is None else 2 * self.envs

    @property
    def scales_observations(self) -> bool:
        return bool(self.observation_centres or self.observation_widths)

    @property
    def freezes_replay(self) -> bool:
        return self.fork.kind == "fixed_replay"

    @property
    def memory_hints(self) -> dict[str, str]:
        if self.envs * self.episode_steps > self.capacity:
            replay = "agent.envs or agent.episode_steps"
        elif self.passive_capacity is not None and self.passive_capacity > self.capacity:
            replay = "agent.passive_capacity"
        else:
            replay = "agent.capacity"
        return {"replay": replay, "working": "agent.batch_size"}

    def check(self) -> None:
        for role in ("active", "passive"):
            check_quantiles(getattr(self, role), f"{role}.")
            if self.n_step > 1 and getattr(self, role).loss.kind == "sarsa":
                raise InputError(f"n_step is {self.n_step}, but {role}.loss is sarsa, which needs 1.")
        for name in ("capacity", "passive_capacity"):
            capacity = getattr(self, name)
            if capacity is not None and capacity < max(self.batch_size, self.envs):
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
        if self.fork.kind == "policy_evaluation" and self.passive.loss.kind not in ("sarsa", "mc_return"):
            raise InputError(f"{cause}, so passive.loss must be sarsa or mc_return, not {self.passive.loss.kind}.")

    def _require_equal(self, cause: str, prefixes: tuple[str, ...]) -> None:
        passive = {name: value for name, _, value in walk(self.passive)}
        for name, _, value in walk(self.active):
            if name.startswith(prefixes) and value != passive[name]:
                raise InputError(
                    f"{cause}, so active.{name} ({value}) and passive.{name} ({passive[name]}) must be equal."
                )

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from self._inert_in_learner("active", situation)
        yield from self._inert_in_learner("passive", situation)
        yield from inert_inside(self, "rewards", situation)
        yield from inert_inside(self, "fork", situation)
        yield from inert_normalisation(situation)
        if self.scales_observations:
            yield Inert("normalise_observations", FIXED_SCALE)
        # Play that is not greedy has `eval_epsilon`, so only the schedule reads `epsilon_end`.
        yield from replaced_by("epsilon", situation, "epsilon_end")
        yield from inert_epsilons(self, situation)
        if situation.eval_greedy:
            yield Inert("eval_epsilon", ONLY_STOCHASTIC_PLAY)
        if self.gamma == 0:
            yield Inert("target_updates", NO_BOOTSTRAP)
        losses = {getattr(self, role).loss.kind for role in ("active", "passive") if role in self.training}
        if losses <= {"q_regression", "mc_return"} and situation.parts.isdisjoint(_LOSS_PARTS):
            yield Inert("target_updates", "no loss in use reads a target network")
        if self.fork.kind != "none":
            yield Inert("same_start", "until the fork, the passive learner is a copy of the active one")

    def _inert_in_learner(self, role: str, situation: Situation) -> Iterator[Inert]:
        if role not in self.training:
            reason = f"training is {self.training}, so the {role} learner makes no step"
            for name in ("optimiser", "loss", "error_clip", "conservatism", "unbiased_mean"):
                yield Inert(f"{role}.{name}", reason)
            if role == "passive":
                yield Inert("own_data_share", reason)
        yield from inert_inside(self, role, situation)
        learner = getattr(self, role)
        part = loss_part(role, situation.parts)
        yield from prefixed(role, inert_in_loss(learner, situation, part))
        yield from replaced_by(part, situation, f"{role}.conservatism", f"{role}.error_clip")
        loss = learner.loss.kind
        if loss != "cql":
            yield Inert(f"{role}.conservatism", f"{role}.loss is not cql")
        if not loss.startswith("double_q") and loss not in ("sarsa", "cql"):
            yield Inert(f"{role}.error_clip", f"{role}.loss is {loss}, and only double_q*, sarsa and cql clip")

    def draws_outputs(self, situation: Situation) -> bool:
        return False


def loss_part(role: str, given: Container[str]) -> str:
    """The name of the object that replaces a learner's loss. One for that learner comes before one for both."""
    return f"{role}_loss" if f"{role}_loss" in given else "loss"
