"""What is checked of an environment and an agent together, before a run starts."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxdaw.agents.common.hooks import ChecksEpisodes
from jaxdaw.agents.common.protocol import Agent, policies_of
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.hooks import implements
from jaxdaw.core.policy_state import agent_spaces
from jaxdaw.core.spaces import Box
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.large_values import compiled_large_value_problems
from jaxdaw.envs.problems import EnvProblem, report_problems
from jaxdaw.envs.registry import Env
from jaxdaw.errors import InputError
from jaxdaw.networks.memory.checking import DEFAULT_STEPS, LEAST_STEPS, check_memory
from jaxdaw.networks.memory.protocol import ForeignMemory, is_built_in
from jaxdaw.policies.protocol import reads_reward
from jaxdaw.policies.stateful import with_state
from jaxdaw.runs.evaluation.length import steps_played
from jaxdaw.runs.task import Task
from jaxdaw.settings.agents import traits
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import walk

_MOST_CHECKED_STEPS = 256


def vet_new_run(config: Config, env: Env, agent: Agent) -> None:
    problems = [*env.problems, *_scaling_problems(config, env)]
    if isinstance(env, CompiledEnv):
        problems += compiled_large_value_problems(env)
    if isinstance(env, HostEnv) and env.wrapper_effects.reward_statistics and _any_policy_reads_reward(agent):
        text = (
            "a wrapper such as NormalizeReward scales rewards by statistics that are not saved, and this agent's "
            "policy reads the reward. Remove the wrapper, or stop the policy reading the reward"
        )
        problems.append(EnvProblem(text, fatal=True))
    report_problems(env.name, problems)
    if implements(agent, ChecksEpisodes) and not config.debug:
        envs = config.agent.envs
        clock = Clock(ticks_in(config.steps, envs), envs, ticks_in(config.horizon, envs))
        spaces = agent_spaces(env.spaces, config)
        agent.check_episodes(clock, lambda player, most: steps_played(env, with_state(player, spaces), most))


def vet_memory(settings: Any, parts: Mapping[str, Any], agent: Agent) -> None:
    """Checks a user's memory at the widths and the length that the agent runs it at. Tests check the built-in ones."""
    named = getattr(settings, "memory", None)
    is_registered = hasattr(named, "implementation") and not is_built_in(named)
    if "memory" not in parts and not is_registered:
        return
    state = jax.eval_shape(agent.init, jax.random.key(0))
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, ForeignMemory))
    steps = getattr(settings, "unroll_steps", DEFAULT_STEPS)
    for width in sorted({node.width for node in nodes if isinstance(node, ForeignMemory)}):
        check_memory(parts.get("memory", named), width, steps=min(max(steps, LEAST_STEPS), _MOST_CHECKED_STEPS))


def require_enough_copies(config: Config, task: Task) -> None:
    env = task.source
    needed = (traits(config.agent).copies or config.agent.envs) * config.seeds
    if isinstance(env, HostEnv) and env.alone and needed > 1:
        raise InputError(
            f"Only one copy of {env.name} can be open ({env.alone}), but this run needs {needed}. "
            f"Use --{traits(config.agent).envs_setting} 1 and --seeds 1."
        )


def _any_policy_reads_reward(agent: Agent) -> bool:
    policies = jax.eval_shape(lambda: policies_of(agent, agent.init(jax.random.key(0))))
    return any(reads_reward(policy) for policy in policies.values())


def _scaling_problems(config: Config, env: Env) -> list[EnvProblem]:
    """Settings that list a number for each feature may have been written in another order than Gymnasium's."""
    spaces = zip(env.spaces.paths, env.spaces.observation, strict=True)
    unscaled = [path for path, space in spaces if not isinstance(space, Box) or space.is_image]
    scaled = [path for path, _ in env.layout.shapes if path not in unscaled]
    keys = ", ".join(".".join(map(str, path)) for path in scaled)
    problems = []
    for name, _, values in walk(config):
        lists_features = name.endswith(("observation_centres", "observation_widths"))
        if lists_features and len(set(values)) > 1 and env.layout.is_misleading(scaled):
            problems.append(EnvProblem(f"Gymnasium sorts its Dict's keys, so {name} is applied in the order {keys}"))
    return problems
