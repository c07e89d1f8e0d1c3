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

_FAMILIES = {"sympol": "sympol", "sdt": "sdt", "d-sdt": "d-sdt", "stateActionDT": "sa-dt", "mlp": "sa-dt"}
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
_DOUBLINGS, _DECAY, _AVERAGED_SHARE, _CLONED_STEPS = 7, 1e-4, 0.1, 12_500


def from_sympol(arguments: Sequence[str]) -> tuple[Config, list[str]]:
    typed = read_flags(arguments)
    notices = [f"--{flag} is left out: {DROPPED[flag][1]}." for flag in typed if flag in DROPPED]
    run, flags = RUN | typed, AGENT | typed
    env, actor = run["env_id"].replace("LunarLander-v2", "LunarLander-v3"), run["actor"]
    if env != run["env_id"]:
        notices.append(f"Gymnasium has replaced {run['env_id']} by {env}.")
    if run["total_steps"] < 1:
        raise InputError(f"--total_steps is {run['total_steps']}, but must be at least 1.")

    stored = _stored(_FAMILIES[actor], env)
    agent = stored or _stored(_FAMILIES[actor], RUN["env_id"])
    if not run["use_best_config"]:
        agent = _without_decay(agent)
    elif stored is None:
        raise InputError(f"--use_best_config has no stored settings for {env}. Leave it out, and give the flags.")
    else:
        flags = {flag: value for flag, value in typed.items() if flag in AGENT}
        unstored = (*_NEVER_STORED, *["depth"] * (actor == "stateActionDT"))
        overridden = [] if run["overwrite_explicit"] else [flag for flag in flags if flag not in unstored]
        if overridden:
            notices.append(f"The stored settings override --{', --'.join(overridden)}. Add --overwrite_explicit.")
            flags = {flag: value for flag, value in flags.items() if flag not in overridden}
    if actor != "sympol":
        flags |= _NO_ACCUMULATION
    if flags.get("SWA"):
        notices.append("--SWA has no effect in the original. Here it averages the weights over the last tenth.")

    half_range = _CONTINUOUS_HALF_RANGES.get(env, 1.0)
    plateau_share = min(1, run["eval_freq"] / run["total_steps"])
    ppo = _with_flags(agent.teacher if isinstance(agent, Distil) else agent, flags, half_range, plateau_share)
    if unread := [flag for flag in _unread(actor, ppo, env) if flag in typed]:
        notices.append(f"With this actor, critic and task, the original does nothing with --{', --'.join(unread)}.")
    steps = run["total_steps"]
    if actor == "stateActionDT":
        continuous = env in _CONTINUOUS_HALF_RANGES or typed.get("action_type") == "continuous"
        cloning = {"teacher": ppo, "teacher_share": steps / (steps + _CLONED_STEPS)}
        tree = {"max_depth": flags.get("depth", AGENT["depth"]), "per_action": continuous}
        ppo, steps = updated(agent, cloning | {"tree": tree}), steps + _CLONED_STEPS
    config = Config(
        agent=ppo,
        env=own_id(env),
        env_options={"view_size": run["view_size"]} if env.startswith("MiniGrid-") else {},
        steps=steps,
        seed=run["seed"],
        seeds=run["random_trials"],
        eval_steps=run["eval_freq"],
        eval_episodes=run["n_eval_episodes"],
        outputs_at_evaluations=run["render_each_eval"],
    )
    return config, notices


def _unread(actor: str, ppo: PPO, env: str) -> list[str]:
    kinds = {type(ppo.actor), type(ppo.critic)}
    needs = {
        (*_NO_ACCUMULATION, *TREE_RATES, "learning_rate_actor_log_std"): actor == "sympol",
        ("learning_rate_actor",): actor != "sympol",
        ("depth",): kinds != {Network} or actor == "stateActionDT",
        ("n_estimators",): Tree in kinds,
        ("temperature",): SoftTree in kinds,
        ("num_layers", "neurons_per_layer"): Network in kinds,
        ("view_size",): env.startswith("MiniGrid-"),
    }
    return [flag for flags, read in needs.items() if not read for flag in flags]


def _stored(family: str, env: str) -> Any:
    configs = (build_config(name) for name in presets() if name.startswith(f"{family}/") and name.endswith("-paper"))
    return next((config.agent for config in configs if config.env == env), None)


def _without_decay(agent: Any) -> Any:
    """The stored rates were tuned under a decay that the flags do not ask for."""
    return agent if isinstance(agent, Distil) else updated(agent, {"actor_optimiser.halving_share": None})


def _with_flags(ppo: PPO, flags: Mapping[str, Any], half_range: float, plateau_share: float) -> PPO:
    """Continuous actions are learned here in units of `half_range`, and there in the environment's."""
    changes = {name: flags[flag] for flag, name in _PLAIN.items() if flag in flags}
    changes |= _rollout(ppo, flags) | _models(ppo, flags, half_range) | {"initial_std": 1 / half_range}
    rate = "learning_rate_actor_log_std" if isinstance(ppo.actor, Tree) else "learning_rate_actor"
    switches = {
        "static_batch": ("batch_doublings", 0, _DOUBLINGS),
        "reduce_lr": ("plateau_share", plateau_share, None),
        "SWA": ("averaged_share", _AVERAGED_SHARE, None),
    }
    changes |= {name: on if flags[flag] else off for flag, (name, on, off) in switches.items() if flag in flags}
    if rate in flags:
        changes["actor_optimiser.learning_rate"] = flags[rate]
    if flags.get("reduce_lr") is False:
        changes["actor_optimiser.halving_share"] = None
    for optimiser in ("actor_optimiser", "critic_optimiser"):
        if "max_grad_norm" in flags:
            changes[f"{optimiser}.max_gradient_norm"] = flags["max_grad_norm"]
        if "adamW" in flags:
            changes[f"{optimiser}.weight_decay"] = _DECAY if flags["adamW"] else None
    return updated(ppo, changes)


def _rollout(ppo: PPO, flags: Mapping[str, Any]) -> dict[str, Any]:
    grows = flags.get("dynamic_buffer", ppo.rollout_doublings > 0)
    n_steps = flags.get("n_steps", ppo.rollout_ticks * (8 if ppo.rollout_doublings else 1))
    ticks, size = max(16, n_steps // 8) if grows else n_steps, flags.get("minibatch_size", ppo.minibatch_steps)
    while size > 1 and 2 * size > ticks * flags.get("n_envs", ppo.envs):
        size //= 2
    return {"rollout_ticks": ticks, "rollout_doublings": _DOUBLINGS * grows, "minibatch_size": size}


def _models(ppo: PPO, flags: Mapping[str, Any], half_range: float) -> dict[str, Any]:
    shape = {"depth": flags.get("depth", getattr(ppo.actor, "depth", AGENT["depth"]))}
    rates = {name: flags[flag] for flag, name in TREE_RATES.items() if flag in flags}
    if "leaf_rate" in rates:
        rates["leaf_rate"] /= half_range

    def changed(model: Any) -> Any:
        if isinstance(model, Tree):
            return updated(model, shape | rates | {"trees": flags.get("n_estimators", model.trees)})
        if isinstance(model, SoftTree):
            temperature = flags.get("temperature", getattr(ppo.actor, "temperature", model.temperature))
            return updated(model, shape | {"temperature": temperature})
        width, layers = flags.get("neurons_per_layer", model.hidden[0]), flags.get("num_layers", len(model.hidden))
        if not 1 <= layers <= 100:
            raise InputError(f"--num_layers is {layers}, but must be from 1 to 100.")
        return updated(model, {"hidden": [width] * layers})

    critics = {"mlp": Network(hidden=(256, 256)), "sdt": SoftTree(), "sympol": Tree()}
    critic = changed(critics[flags["critic"]] if "critic" in flags else ppo.critic)
    if isinstance(critic, Tree):
        rate = flags.get("learning_rate_critic", ppo.critic_optimiser.learning_rate)
        critic = updated(critic, dict.fromkeys(TREE_RATES.values(), rate))
    return {"actor": changed(ppo.actor), "critic": critic}
