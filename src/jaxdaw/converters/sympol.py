"""SYMPOL's flags as a config: what its authors intended by them, without the defects of their code."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxdaw.converters.environments import own_id
from jaxdaw.converters.sympol_flags import AGENT, DROPPED, RUN, TREE_RATES, read_flags
from jaxdaw.errors import InputError
from jaxdaw.settings.config import Config
from jaxdaw.settings.distil import Distil
from jaxdaw.settings.fields import updated
from jaxdaw.settings.groups import Network
from jaxdaw.settings.ppo import PPO
from jaxdaw.settings.sources import build_config, presets
from jaxdaw.settings.trees import SoftTree, Tree

# The family of presets for each of the original's actors.
_FAMILIES = {"sympol": "sympol", "sdt": "sdt", "d-sdt": "d-sdt", "stateActionDT": "sa-dt", "mlp": "sa-dt"}
# The flags whose values carry over unchanged, and their settings in PPO.
_PLAIN = {
    "n_envs": "envs",
    "n_update_epochs": "epochs",
    "gamma": "gamma",
    "gae_lambda": "gae_lambda",
    "clip_coef": "clip",
    "ent_coef": "entropy_bonus",
    "vf_coef": "value_weight",
    "norm_adv": "normalise_advantages",
    "normEnv": "scale_by_bounds",
    "accumulate_gradients_every": "accumulate",
    "learning_rate_critic": "critic_optimiser.learning_rate",
}
_NEVER_STORED = ("normEnv", "clip_coef", "accumulate_gradients_every")
# The original accumulates gradients for its own trees only.
_NO_ACCUMULATION = {"accumulate_gradients_every": 1, "static_batch": True}
_CONTINUOUS_HALF_RANGES = {"Pendulum-v1": 2.0, "MountainCarContinuous-v0": 1.0}
_DOUBLINGS = 7
_WEIGHT_DECAY = 1e-4
_AVERAGED_SHARE = 0.1
_CLONED_STEPS = 12_500


def from_sympol(arguments: Sequence[str]) -> tuple[Config, list[str]]:
    typed = read_flags(arguments)
    notices = [f"--{flag} is left out: {DROPPED[flag].reason}." for flag in typed if flag in DROPPED]
    run = RUN | typed
    actor = run["actor"]
    steps = run["total_steps"]
    env = run["env_id"].replace("LunarLander-v2", "LunarLander-v3")
    if env != run["env_id"]:
        notices.append(f"Gymnasium has replaced {run['env_id']} by {env}.")
    if steps < 1:
        raise InputError(f"--total_steps is {steps}, but must be at least 1.")

    agent = _stored(_FAMILIES[actor], env)
    if run["use_best_config"]:
        if agent is None:
            raise InputError(f"--use_best_config has no stored settings for {env}. Leave it out, and give the flags.")
        overridden = [] if run["overwrite_explicit"] else _overridden(typed, actor)
        if overridden:
            notices.append(f"The stored settings override --{', --'.join(overridden)}. Add --overwrite_explicit.")
        flags = {flag: value for flag, value in typed.items() if flag in AGENT and flag not in overridden}
    else:
        if agent is None:
            agent = _stored(_FAMILIES[actor], RUN["env_id"])
        agent = _without_decay(agent)
        flags = AGENT | typed
    if actor != "sympol":
        flags |= _NO_ACCUMULATION
    if flags.get("SWA"):
        notices.append("--SWA has no effect in the original. Here it averages the weights over the last tenth.")

    ppo = _with_flags(
        agent.teacher if isinstance(agent, Distil) else agent,
        flags,
        half_range=_CONTINUOUS_HALF_RANGES.get(env, 1.0),
        plateau_share=min(1, run["eval_freq"] / steps),
    )
    unread = [flag for flag in _unread(actor, ppo, env) if flag in typed]
    if unread:
        notices.append(f"With this actor, critic and task, the original does nothing with --{', --'.join(unread)}.")
    if actor == "stateActionDT":
        is_continuous = env in _CONTINUOUS_HALF_RANGES or typed.get("action_type") == "continuous"
        tree = {"max_depth": flags.get("depth", AGENT["depth"]), "per_action": is_continuous}
        agent = updated(agent, {"teacher": ppo, "teacher_share": steps / (steps + _CLONED_STEPS), "tree": tree})
        steps += _CLONED_STEPS
    else:
        agent = ppo
    config = Config(
        agent=agent,
        env=own_id(env),
        env_options={"view_size": run["view_size"]} if env.startswith("MiniGrid-") else {},
        steps=steps,
        seed=run["seed"],
        seeds=run["random_trials"],
        eval_steps=run["eval_freq"],
        eval_episodes=run["n_eval_episodes"],
        main_policy="last",
        outputs_at_evaluations=run["render_each_eval"],
    )
    return config, notices


def _overridden(typed: Mapping[str, Any], actor: str) -> list[str]:
    """The typed flags that the original's stored settings replace."""
    unstored: list[str] = list(_NEVER_STORED)
    if actor == "stateActionDT":
        unstored.append("depth")
    return [flag for flag in typed if flag in AGENT and flag not in unstored]


def _unread(actor: str, ppo: PPO, env: str) -> list[str]:
    """The flags that the original never reads with this actor, critic and environment."""
    kinds = {type(ppo.actor), type(ppo.critic)}
    unread = []
    if actor == "sympol":
        unread.append("learning_rate_actor")
    else:
        unread += [*_NO_ACCUMULATION, *TREE_RATES, "learning_rate_actor_log_std"]
    if kinds == {Network} and actor != "stateActionDT":
        unread.append("depth")
    if Tree not in kinds:
        unread.append("n_estimators")
    if SoftTree not in kinds:
        unread.append("temperature")
    if Network not in kinds:
        unread += ["num_layers", "neurons_per_layer"]
    if not env.startswith("MiniGrid-"):
        unread.append("view_size")
    return unread


def _stored(family: str, env: str) -> Any:
    """The agent's published settings for `env`, or `None` if the family of presets has none."""
    for name in presets():
        if name.startswith(f"{family}/") and name.endswith("-paper"):
            config = build_config(name)
            if config.env == env:
                return config.agent
    return None


def _without_decay(agent: Any) -> Any:
    """Turns off the decay under which the stored learning rates were tuned, since the flags do not ask for it."""
    return agent if isinstance(agent, Distil) else updated(agent, {"actor_optimiser.halving_share": None})


def _with_flags(ppo: PPO, flags: Mapping[str, Any], *, half_range: float, plateau_share: float) -> PPO:
    """`ppo` with `flags` applied. jaxdaw learns continuous actions in units of `half_range`, and the original not."""
    changes = {name: flags[flag] for flag, name in _PLAIN.items() if flag in flags}
    changes |= _rollout(ppo, flags)
    changes |= _models(ppo, flags, half_range)
    changes["initial_std"] = 1 / half_range
    if "static_batch" in flags:
        changes["batch_doublings"] = 0 if flags["static_batch"] else _DOUBLINGS
    if "reduce_lr" in flags:
        changes["plateau_share"] = plateau_share if flags["reduce_lr"] else None
    if "SWA" in flags:
        changes["averaged_share"] = _AVERAGED_SHARE if flags["SWA"] else None
    rate_flag = "learning_rate_actor_log_std" if isinstance(ppo.actor, Tree) else "learning_rate_actor"
    if rate_flag in flags:
        changes["actor_optimiser.learning_rate"] = flags[rate_flag]
    if flags.get("reduce_lr") is False:
        changes["actor_optimiser.halving_share"] = None
    for optimiser in ("actor_optimiser", "critic_optimiser"):
        if "max_grad_norm" in flags:
            changes[f"{optimiser}.max_gradient_norm"] = flags["max_grad_norm"]
        if "adamW" in flags:
            changes[f"{optimiser}.weight_decay"] = _WEIGHT_DECAY if flags["adamW"] else None
    return updated(ppo, changes)


def _rollout(ppo: PPO, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The sizes of the rollout and its minibatches. A rollout that grows starts at an eighth of `n_steps`."""
    grows = flags.get("dynamic_buffer", ppo.rollout_doublings > 0)
    stored_n_steps = 8 * ppo.rollout_ticks if ppo.rollout_doublings else ppo.rollout_ticks
    n_steps = flags.get("n_steps", stored_n_steps)
    ticks = max(16, n_steps // 8) if grows else n_steps
    rollout_steps = ticks * flags.get("n_envs", ppo.envs)
    size = flags.get("minibatch_size", ppo.minibatch_steps)
    while size > 1 and 2 * size > rollout_steps:
        size //= 2
    return {"rollout_ticks": ticks, "rollout_doublings": _DOUBLINGS if grows else 0, "minibatch_size": size}


def _models(ppo: PPO, flags: Mapping[str, Any], half_range: float) -> dict[str, Any]:
    """The settings of the actor and the critic."""
    depth = flags.get("depth", getattr(ppo.actor, "depth", AGENT["depth"]))
    rates = {name: flags[flag] for flag, name in TREE_RATES.items() if flag in flags}
    if "leaf_rate" in rates:
        rates["leaf_rate"] /= half_range

    def changed(model: Any) -> Any:
        if isinstance(model, Tree):
            return updated(model, {"depth": depth, **rates, "trees": flags.get("n_estimators", model.trees)})
        if isinstance(model, SoftTree):
            temperature = flags.get("temperature", getattr(ppo.actor, "temperature", model.temperature))
            return updated(model, {"depth": depth, "temperature": temperature})
        width = flags.get("neurons_per_layer", model.hidden[0])
        layers = flags.get("num_layers", len(model.hidden))
        if not 1 <= layers <= 100:
            raise InputError(f"--num_layers is {layers}, but must be from 1 to 100.")
        return updated(model, {"hidden": [width] * layers})

    critics = {"mlp": Network(hidden=(256, 256)), "sdt": SoftTree(), "sympol": Tree()}
    critic = changed(critics[flags["critic"]] if "critic" in flags else ppo.critic)
    if isinstance(critic, Tree):
        rate = flags.get("learning_rate_critic", ppo.critic_optimiser.learning_rate)
        critic = updated(critic, dict.fromkeys(TREE_RATES.values(), rate))
    return {"actor": changed(ppo.actor), "critic": critic}
