"""Which settings have no effect, given the others, the task and the user's own objects."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from jaxdaw.settings.choices import values_of
from jaxdaw.settings.config import Config
from jaxdaw.settings.distil import Distil
from jaxdaw.settings.dqn import DQN
from jaxdaw.settings.groups import Network, Optimiser
from jaxdaw.settings.memory import NoMemory
from jaxdaw.settings.off_policy import BC, CQL, IQL, SAC
from jaxdaw.settings.ppo import PPO
from jaxdaw.settings.pqn import PQN
from jaxdaw.settings.r2d2 import R2D2
from jaxdaw.settings.recurrent_dqn import RecurrentDQN
from jaxdaw.settings.tandem import Tandem
from jaxdaw.settings.tree_search import TreeSearch
from jaxdaw.settings.trees import Tree


class TaskFacts(NamedTuple):
    """What of an environment decides whether a setting matters."""

    continuous: int = 0
    """The numbers in an action, or 0 if it is discrete."""
    boxes: bool = True
    """Whether an observation has a Box that is not an image."""
    images: bool = False
    lives: bool = False
    masks: bool = False
    on_host: bool = False
    draws_outputs: bool = False


Rules = Iterator[tuple[bool, str, str]]
"""Each is a condition, the patterns of the settings that have no effect if it holds, and why."""

_NO_BOXES = "the observation has only images and choices, which are never scaled"
_FIXED_SCALE = "a fixed scale takes the place of running statistics"
_NO_FUTURE = "gamma is 0, so nothing is bootstrapped"
_TAUGHT = "the run is given a teacher, and trains none"
_FITTED = "with a log, a tree is fitted once by CART"
_GREEDY = "only play that is not greedy reads it (eval_greedy false, or eval --stochastic)"


def inert_settings(config: Config, task: TaskFacts) -> dict[str, str]:
    """Why, by dotted name. Of another package's agent, only the run's own settings are known."""
    own = _AGENTS.get(type(config.agent), lambda *_: ())(config.agent, task, config)
    names, found = values_of(config), {}
    if config.data is not None and isinstance(config.agent, Distil | TreeSearch):
        read = ("samples", "max_nodes", "max_depth", "per_action")
        own = [(True, x[6:], _FITTED) for x in names if x.startswith("agent.") and not x.endswith(read)]
    for holds, patterns, reason in (*_inside("agent", own), *_run(config, task)):
        for pattern in patterns.split() if holds else ():
            found = {name: reason for name in names if fnmatchcase(name, pattern)} | found
    return {name: found[name] for name in names if name in found}


def _inside(group: str, rules: Iterable[tuple[bool, str, str]]) -> Rules:
    for holds, patterns, reason in rules:
        yield holds, " ".join(f"{group}.{pattern}" for pattern in patterns.split()), reason


def _replaced(config: Config, part: str, patterns: str) -> tuple[bool, str, str]:
    return part in config.python_objects, patterns, f"your own `{part}` takes its place"


def _run(config: Config, task: TaskFacts) -> Rules:
    agent = config.agent
    yield config.data is None, "columns.* data_* held_out_share estimate_updates", "there is no log. Set data"
    yield config.has_env, "data_actions", "the environment says what the actions are"
    yield not config.held_out_share, "estimate_updates", "no episode is held out"
    unplayed = config.data is not None and not config.has_env
    yield unplayed, "eval_* keep_best env_* outputs_at_evaluations", "with a log and no env, nothing is played"
    yield config.data is not None, "checkpoint_replay", "a run with a log has no replay"
    fits_once = config.data is not None and isinstance(agent, Distil | TreeSearch)
    yield fits_once, "steps schedule_steps log_steps eval_steps", _FITTED
    yield not config.wandb, "wandb_*", "wandb is off"
    idle_workers = bool(config.env_workers) and not task.on_host
    yield idle_workers, "env_workers", "a JAX environment is stepped inside the compiled program"
    yield not task.masks, "action_masks", "the environment has no action masks"
    yield isinstance(agent, PPO | PQN | Distil | TreeSearch), "checkpoint_replay", f"{agent.name} has no replay"
    draws = task.draws_outputs or _draws(agent, config)
    yield not draws, "outputs_at_evaluations", "neither this agent nor the environment has pictures to write"


def _draws(agent: Any, config: Config) -> bool:
    if isinstance(agent, RecurrentDQN | R2D2):
        return agent.diagnostics.gradients_through_time
    if isinstance(agent, PPO):
        return agent.gradients_through_time if _remembers(agent, config) else not isinstance(agent.actor, Network)
    return not isinstance(agent, DQN | PQN | Tandem | SAC | BC | IQL | CQL)


def _remembers(agent: PPO, config: Config) -> bool:
    return "memory" in config.python_objects or not isinstance(agent.memory, NoMemory)


def _optimiser(optimiser: Optimiser, config: Config, *, own_rates: bool = False) -> Rules:
    """With `own_rates`, a tree's rates keep their ratio to `learning_rate` under a user's schedule."""
    yield _replaced(config, "optimiser", "*")
    yield _replaced(config, "learning_rate", "final_rate_share curve" + " learning_rate" * (not own_rates))
    yield optimiser.kind == "sgd", "epsilon square_decay", "sgd keeps no mean of squared gradients"
    yield optimiser.final_rate_share == 1, "curve", "final_rate_share is 1, so the rate does not move"
    frozen = not (optimiser.learning_rate or own_rates or "learning_rate" in config.python_objects)
    others = [field.name for field in dataclasses.fields(optimiser) if field.name != "learning_rate"]
    yield frozen, " ".join(others), "learning_rate is 0"


def _images(network: Any, task: TaskFacts) -> Rules:
    yield not task.images, "convolutions cnn", "the observation has no image"
    yield not network.convolutions, "cnn", "convolutions is off"


def _network(network: Network, task: TaskFacts, *, remembers: bool = False) -> Rules:
    yield from _images(network, task)
    yield (
        not (network.hidden or (task.images and network.convolutions)),
        "layer_norm",
        "the network has no hidden layer",
    )
    lowered = remembers or (task.images and network.convolutions)
    yield not lowered, "precision", "it applies to convolutions and memories, and this network has neither"
    yield not network.fourier_features, "fourier_scale", "fourier_features is 0"
    yield not network.hidden, "activation", "the network has no hidden layer"
    yield remembers, "shared_bias", "a network with a memory has a bias for each output"


def _percepts(task: TaskFacts) -> Rules:
    yield not task.lives, "rewards.end_at_lost_life", "the environment has no lives"
    yield not task.boxes, "normalise_observations scale_by_bounds", _NO_BOXES


def _epsilon(agent: Any, config: Config) -> Rules:
    yield _replaced(config, "epsilon", "epsilon_start epsilon_share epsilon_steps exploration")
    own = "epsilon" in config.python_objects
    yield own and isinstance(agent, Tandem), "epsilon_end", "your own `epsilon` takes its place"
    yield own and config.eval_greedy, "epsilon_end", f"your own `epsilon` explores, and {_GREEDY}"
    constant = agent.epsilon_start == agent.epsilon_end
    yield constant, "epsilon_share epsilon_steps exploration", "epsilon_start equals epsilon_end"


def _dqn(agent: DQN, task: TaskFacts, config: Config) -> Rules:
    yield _replaced(config, "network", "network.*")
    yield from _inside("network", _network(agent.network, task))
    yield from _inside("optimiser", _optimiser(agent.optimiser, config))
    yield from _percepts(task)
    yield from _epsilon(agent, config)
    yield agent.epsilon_steps is not None, "epsilon_share", "epsilon_steps takes its place"
    yield agent.greedy_ticks is None, "exploring_ticks", "greedy_ticks is not set"
    weighting = "replay.offset replay.importance_*"
    yield not agent.replay.prioritised, f"replay.exponent {weighting}", "replay.prioritised is off"
    yield agent.replay.exponent == 0, weighting, "replay.exponent is 0, so all priorities are equal"
    single = agent.batch_size * agent.minibatches == 1
    yield single, "replay.importance_*", "a draw holds one transition, whose weight is always 1"
    yield agent.batch_size == 1, "reduction", "batch_size is 1"
    yield agent.gamma == 0, "n_step double target_* rewards.end_at_lost_life", _NO_FUTURE
    yield agent.target_updates == agent.target_blend == 1, "double", "the target is always the online network"


def _pqn(agent: PQN, task: TaskFacts, config: Config) -> Rules:
    yield _replaced(config, "network", "network.*")
    yield from _inside("network", _network(agent.network, task))
    yield from _inside("optimiser", _optimiser(agent.optimiser, config))
    yield from _percepts(task)
    yield from _epsilon(agent, config)
    yield agent.gamma == 0, "q_lambda rewards.end_at_lost_life", _NO_FUTURE
    yield agent.rollout_ticks == 1, "q_lambda", "each rollout has one tick"


def _off_policy(agent: SAC | BC | IQL | CQL, task: TaskFacts, config: Config) -> Rules:
    for role in [role for role in ("actor", "critic", "network") if hasattr(agent, role)]:
        yield _replaced(config, role, f"{role}.*")
        yield from _inside(role, _network(getattr(agent, role), task))
    yield from _inside("optimiser", _optimiser(agent.optimiser, config))
    yield from _percepts(task)
    yield agent.gamma == 0 and not isinstance(agent, IQL), "n_step target_blend", _NO_FUTURE
    yield config.data is not None, "capacity update_ticks prefill_steps", "it learns from the log, and plays nothing"
    yield config.data is not None and config.eval_greedy, "epsilon", _GREEDY


def _sequences(agent: RecurrentDQN | R2D2, task: TaskFacts, config: Config) -> Rules:
    yield _replaced(config, "memory", "memory.*")
    yield _replaced(config, "network", "network.convolutions network.cnn")
    yield _replaced(config, "head", "network.head_layers network.duelling network.dropout")
    yield _replaced(config, "loss", "loss")
    yield from _inside("optimiser", _optimiser(agent.optimiser, config))
    yield from _percepts(task)
    yield from _epsilon(agent, config)
    yield from _inside("network", _images(agent.network, task))
    yield not agent.network.head_layers, "network.dropout", "head_layers is 0"
    yield agent.gamma == 0, "n_step target_*", _NO_FUTURE
    steps = agent.sequence_steps if isinstance(agent, R2D2) else agent.segment_steps
    yield steps == 1, "n_step priority_mix", "each sequence has one step"


def _r2d2(agent: R2D2, task: TaskFacts, config: Config) -> Rules:
    yield from _sequences(agent, task, config)
    yield _replaced(config, "beta", "importance_*")
    actors = agent.exploration == "actors"
    yield actors, "epsilon_share", "exploration is actors, whose epsilons are constant. Set it to schedule"
    yield actors and agent.envs == 1 and config.eval_greedy, "epsilon_end", f"there is one actor, and {_GREEDY}"
    yield agent.priority_exponent == 0, "priority_mix importance_*", "priority_exponent is 0"
    yield agent.batch_size == 1, "importance_*", "a minibatch holds one sequence, whose weight is always 1"


def _ppo(agent: PPO, task: TaskFacts, config: Config) -> Rules:
    remembers = _remembers(agent, config)
    yield _replaced(config, "memory", "memory.*")
    yield not remembers, "inputs.* gradients_through_time", "there is no memory"
    yield True, "memory.dropout", "PPO learns without dropout, which would disturb its probability ratios"
    can_share = agent.can_share_trunk(config.python_objects)
    yield not can_share, "shared_trunk", "only jaxdaw's own networks, with no memory, can share one"
    shared = can_share and agent.shared_trunk
    yield shared, "critic.*", "shared_trunk is on, so the critic is one layer on the actor's hidden ones"
    for role in ("actor", "critic"):
        yield from _model(agent, role, task, config)
    yield True, "critic.harden", "only an actor is made into a plain tree"
    yield from _percepts(task)
    yield agent.scales_observations, "normalise_observations", _FIXED_SCALE
    given = bool(agent.observation_centres or agent.observation_widths)
    yield given, "scale_by_bounds", "observation_centres or observation_widths already ask for a fixed scale"
    yield not task.continuous, "initial_std", "the actions are discrete"
    yield agent.minibatch_size is not None, "minibatches", "minibatch_size takes its place"
    yield agent.entropy_bonus == 0, "final_entropy_share", "entropy_bonus is 0"
    yield agent.plateau_share is None, "plateau_patience plateau_factor", "plateau_share is not set"
    yield agent.gamma == 0, "gae_lambda", _NO_FUTURE
    longest = agent.envs * agent.rollout_ticks << agent.rollout_doublings
    once = agent.epochs * (longest // agent.minibatch_steps) == 1
    yield once, "clip value_clip target_kl", "each rollout makes one update, before which nothing has moved"


def _model(agent: PPO, role: str, task: TaskFacts, config: Config) -> Rules:
    model, optimiser = getattr(agent, role), f"{role}_optimiser"
    tree = isinstance(model, Tree) and role not in config.python_objects
    yield _replaced(config, role, f"{role}.*")
    yield _replaced(config, "optimiser", f"{role}.*_rate")
    yield from _inside(optimiser, _optimiser(getattr(agent, optimiser), config, own_rates=tree))
    if isinstance(model, Network):
        yield from _inside(role, _network(model, task, remembers=_remembers(agent, config)))
        yield role == "critic" or task.continuous == 1, f"{role}.shared_bias", "the network has one output"
    if tree and isinstance(model, Tree):
        yield model.trees == 1, f"{role}.vote_rate", "a single tree takes no vote"
        unused = not (role == "actor" and task.continuous) and "learning_rate" not in config.python_objects
        rates = f"a tree learns at its own {role}.threshold_rate, {role}.feature_rate and {role}.leaf_rate"
        yield unused, f"{optimiser}.learning_rate", rates + ", and the actions have no spread" * (role == "actor")


def _distil(agent: Distil, task: TaskFacts, config: Config) -> Rules:
    teaching = _ppo(agent.teacher, task, config)
    if agent.refine_share:
        # Refinement takes none of the user's objects but the critic, so it reads what the others replace.
        refining = dataclasses.replace(config, python_objects=tuple({"critic"}.intersection(config.python_objects)))
        critic = _model(agent.teacher, "critic", task, refining)
        teaching = (*(rule for rule in teaching if not rule[1].startswith("critic")), *critic)
    yield from _inside("teacher", teaching)
    yield True, "teacher.*.harden", "a teacher is never made into a plain tree"
    yield not agent.refine_share, "tree.*_rate", "refine_share is 0"
    yield task.continuous > 0, "labels", "the actions are continuous"
    yield task.continuous == 1, "tree.per_action", "an action is one number"
    unused = "teacher_share labels teacher.actor_optimiser.* teacher.*_doublings teacher.plateau_* teacher.accumulate"
    yield _is_taught(config), f"{unused} teacher.averaged_share", _TAUGHT


def _is_taught(config: Config) -> bool:
    return config.teacher is not None or "teacher" in config.python_objects


def _tree_search(agent: TreeSearch, task: TaskFacts, config: Config) -> Rules:
    yield _is_taught(config), "teacher_share teacher.*", _TAUGHT
    yield agent.teacher_share is None, "teacher.*", "teacher_share is not set"
    yield agent.teacher_share is None and not _is_taught(config), "rounds samples", "there is no teacher to imitate"
    yield True, "teacher.envs", "the teacher has the search's own envs"
    yield True, "teacher.*.harden", "a teacher is never made into a plain tree"
    yield from _inside("teacher", _ppo(agent.teacher, task, config))
    yield agent.leaves == "constant", "leaf_terms", "leaves is constant"
    yield agent.max_nodes < 3, "terms max_depth shrink_share", "a tree of one node has no test"
    yield not task.boxes and not task.images, "terms", "only the numbers of a Box are summed, and there are none"


def _tandem(agent: Tandem, task: TaskFacts, config: Config) -> Rules:
    learners = {"active": agent.active, "passive": agent.passive}
    for role, learner in learners.items():
        learning = f"{role}.optimiser.* {role}.loss {role}.error_clip {role}.conservatism"
        learning += " own_data_share" * (role == "passive")
        yield role not in agent.training, learning, f"training is {agent.training}, so the {role} learner makes no step"
        yield _replaced(config, "network", f"{role}.network.*")
        yield from _inside(f"{role}.network", _network(learner.network, task))
        yield from _inside(f"{role}.optimiser", _optimiser(learner.optimiser, config))
        clipped = learner.loss.startswith("double_q") or learner.loss in ("sarsa", "cql")
        yield learner.loss != "cql", f"{role}.conservatism", f"{role}.loss is not cql"
        yield (
            not clipped,
            f"{role}.error_clip",
            f"{role}.loss is {learner.loss}, and only double_q*, sarsa and cql clip",
        )
    yield from _percepts(task)
    yield agent.scales_observations, "normalise_observations", _FIXED_SCALE
    yield from _epsilon(agent, config)
    yield config.eval_greedy, "eval_epsilon", _GREEDY
    yield agent.gamma == 0, "target_updates", _NO_FUTURE
    losses = {learner.loss for role, learner in learners.items() if role in agent.training}
    yield losses <= {"q_regression", "mc_return"}, "target_updates", "no loss in use reads a target network"
    yield agent.fork.kind == "none", "fork.share fork.day_steps", "there is no fork. Set fork.kind"
    yield agent.fork.kind != "groundhog_day", "fork.day_steps", "fork.kind is not groundhog_day"
    yield agent.fork.kind != "none", "same_start", "until the fork, the passive learner is a copy of the active one"


_AGENTS: dict[type, Callable[[Any, TaskFacts, Config], Rules]] = {
    DQN: _dqn,
    PQN: _pqn,
    **dict.fromkeys((SAC, BC, IQL, CQL), _off_policy),
    PPO: _ppo,
    Distil: _distil,
    RecurrentDQN: _sequences,
    R2D2: _r2d2,
    Tandem: _tandem,
    TreeSearch: _tree_search,
}
