"""Opens an environment in scenarios, and refuses those that one policy could not play."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Any

from jaxdaw.envs.draws import Draws
from jaxdaw.envs.host.sequence import sequence_span
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.registry import Env, factory_of, jax_maker, open_env
from jaxdaw.envs.scenarios.families import families_of
from jaxdaw.envs.scenarios.jax_mix import JaxMix
from jaxdaw.envs.scenarios.naming import in_scenario
from jaxdaw.envs.seeding import follows_seed
from jaxdaw.errors import InputError, printable
from jaxdaw.settings.scenarios import Scenario

_log = logging.getLogger("jaxdaw")


def open_scenario(source: Any, scenario: Scenario, *, use_masks: bool = True) -> Env:
    """The environment with a scenario's options. Each episode's seed draws its ranges, if it has any."""
    if scenario.ranges:
        return open_mix(source, {"": scenario}, use_masks=use_masks)
    with in_scenario(""):
        return open_env(source, scenario.options, use_masks=use_masks)


def open_mix(source: Any, scenarios: Mapping[str, Scenario], *, use_masks: bool = True) -> Env:
    """An environment whose every episode is of the scenario that its seed draws."""
    name, scenario = next(iter(scenarios.items()))
    with in_scenario(name):
        first = open_env(source, _at_share(scenario, 0), use_masks=use_masks)
    if isinstance(first, HostEnv):
        return _host_mix(source, scenarios, first, use_masks)
    make = jax_maker(source)
    families = families_of(scenarios, make, functools.partial(open_env, source, use_masks=use_masks))
    for family in families:
        require_alike(family.opened, family.names[0], first, name)
    if len(families) > 1:
        apart = ", ".join(repr(family.names[0]) for family in families)
        _log.info(printable(f"The scenarios {apart} differ in more than numbers, so every step is made for each."))
    tabled = frozenset(name for family in families for name in family.tabled)
    mix = JaxMix(Draws(scenarios, tabled), families, make)
    return dataclasses.replace(first, env=mix, identity=mix, scenario_draws=mix.draws)


def require_alike(env: Env, name: str, first: Env, first_name: str) -> None:
    """The names are those of the two environments' scenarios."""
    own = _traits(env)
    for trait, expected in _traits(first).items():
        if own.get(trait) != expected:
            which = f"The scenarios {first_name!r} and {name!r}" if name != first_name else "The ends of its ranges"
            raise InputError(
                f"{which} differ in {trait}: {expected!s:.200} against {own.get(trait)!s:.200}. "
                "One policy plays them all, so give the environment the same spaces whatever its options."
            )


def _traits(env: Env) -> dict[str, Any]:
    traits = {"their back end": type(env).__name__}
    traits |= {f"their spaces' {each.name}": getattr(env.spaces, each.name) for each in dataclasses.fields(env.spaces)}
    if isinstance(env, HostEnv):
        traits |= {"their wrappers": env.wrapper_effects, "their masks": (env.mask_member, env.mask_at_reset)}
    return traits


def _at_share(scenario: Scenario, share: float) -> dict[str, Any]:
    return scenario.at(each.value_at(share) for each in scenario.ranges.values())


def _host_mix(source: Any, scenarios: Mapping[str, Scenario], first: HostEnv, use_masks: bool) -> HostEnv:
    first_name = next(iter(scenarios))
    opened = []
    for name, scenario in scenarios.items():
        with in_scenario(name):
            env: Any = first if name == first_name else open_env(source, _at_share(scenario, 0), use_masks=use_masks)
            if scenario.ranges:
                require_alike(open_env(source, _at_share(scenario, 1), use_masks=use_masks), name, env, name)
                _require_no_memory(env, scenario)
        require_alike(env, name, first, first_name)
        opened.append(env)
    return dataclasses.replace(
        first,
        make=functools.partial(factory_of(source)),
        scenario_draws=Draws(scenarios),
        problems=tuple(dict.fromkeys(problem for env in opened for problem in env.problems)),
        alone=next((env.alone for env in opened if env.alone), None),
        is_known=all(env.is_known for env in opened),
        vectorised=None,
    )


def _require_no_memory(env: HostEnv, scenario: Scenario) -> None:
    keeps_statistics = env.wrapper_effects.keeps_state or env.wrapper_effects.reward_statistics
    if keeps_statistics or (sequence_span(env) is not None and not follows_seed(env)):
        raise InputError(
            f"the range of {' or '.join(scenario.ranges)} needs a new copy of {env.name} for each episode, but a copy "
            "carries something from one episode to the next, such as its day or a wrapper's statistics. "
            "Draw that from self.np_random, or write a scenario for each of a few values."
        )
