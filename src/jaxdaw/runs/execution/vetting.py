"""What is said of an environment when a run starts, and how a stored run goes on in it."""

import dataclasses
import warnings

import jax

from jaxdaw.agents.common.protocol import Agent, policies_of
from jaxdaw.core.hooks import implements
from jaxdaw.core.spaces import Box
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.problems import EnvProblem, report_problems
from jaxdaw.envs.registry import Env
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.policies.protocol import ReadsReward
from jaxdaw.settings.agents import traits
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import walk


def vet_new_run(config: Config, env: Env, agent: Agent) -> None:
    problems = [*env.problems, *_scaling_problems(config, env)]
    if isinstance(env, HostEnv) and env.wrapper_effects.reward_statistics and _reads_reward(agent):
        text = (
            "a wrapper such as NormalizeReward scales rewards by statistics that are not saved, and this agent's "
            "policy reads the reward. Remove the wrapper, or stop the policy reading the reward"
        )
        problems.append(EnvProblem(text, fatal=True))
    report_problems(env.name, problems)


def require_enough_copies(config: Config, env: Env) -> None:
    each = traits(config.agent).copies or config.agent.envs
    if isinstance(env, HostEnv) and env.alone and each * config.seeds > 1:
        raise InputError(
            f"Only one copy of {env.name} can be open ({env.alone}), but this run needs {each * config.seeds}. "
            f"Use --{traits(config.agent).envs_setting} 1 and --seeds 1."
        )


def under_rules(env: Env, rules: int) -> Env:
    """A run that was stored before values and wrappers were checked keeps the observations and scores that it had."""
    env = dataclasses.replace(env, spaces=env.spaces.under_rules(rules))
    if env.spaces.strict:
        return env
    if isinstance(env, HostEnv) and (env.wrapper_effects.bypassed or env.wrapper_effects.scored_at):
        message = (
            f"{env.name} has wrappers that keep statistics or scale rewards. This run goes on with them as it was "
            "trained: scores are in their units, and their statistics were not saved. A new run has neither fault."
        )
        warnings.warn(message, RunWarning, stacklevel=3)
    return env


def _reads_reward(agent: Agent) -> bool:
    policies = jax.eval_shape(lambda: policies_of(agent, agent.init(jax.random.key(0))))
    return any(implements(policy, ReadsReward) and policy.reads_reward for policy in policies.values())


def _scaling_problems(config: Config, env: Env) -> list[EnvProblem]:
    pairs = zip(env.spaces.paths, env.spaces.observation, strict=True)
    unscaled = [path for path, space in pairs if not isinstance(space, Box) or space.is_image]
    scaled = [path for path, _ in env.layout.shapes if path not in unscaled]
    keys = ", ".join(".".join(map(str, path)) for path in scaled)
    return [
        EnvProblem(f"Gymnasium sorts its Dict's keys, so {name} is applied in the order {keys}")
        for name, _, value in walk(config)
        if name.endswith(("observation_centres", "observation_widths"))
        if len(set(value)) > 1 and env.layout.is_misleading(scaled)
    ]
