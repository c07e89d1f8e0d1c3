"""Finds which settings reach an agent's program, by tracing it once and compiling nothing."""

import contextlib
import dataclasses
import sys
import typing
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxdaw.core.hyperparams import split_hyperparams, with_hyperparams
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import blank_step, repeated
from jaxdaw.runs.execution.program import Program
from jaxdaw.runs.inert import facts_of
from jaxdaw.settings.fields import updated, walk
from jaxdaw.settings.inert import inert_settings
from jaxdaw.settings.sources import build_config

_BOX, _TWO = Box((2,), "float32", (-1.0,), (1.0,)), Choices((), "int32", (2,), (0,))
SPACES = {
    "plain": Spaces((_BOX,), ((),), _TWO),
    "choices": Spaces((_TWO,), ((),), _TWO),
    "game": Spaces((Box((5, 5, 1), "uint8", (0.0,), (255.0,)),), ((),), _TWO, lives=True),
    "continuous": Spaces((_BOX,), ((),), _BOX),
    "throttle": Spaces((_BOX,), ((),), dataclasses.replace(_BOX, shape=(1,))),
}


class Constant(eqx.Module):
    values: jax.Array

    def __call__(self, _):
        return self.values


PARTS = dict.fromkeys(["network", "actor", "critic", "head"], lambda _, outputs, key: Constant(jnp.zeros(outputs)))
PARTS |= dict.fromkeys(["learning_rate", "epsilon", "beta"], lambda steps: 1 / (1 + steps))
PARTS |= {"optimiser": optax.sgd(0.1), "loss": lambda values, targets: (values - targets) ** 2}

# These act on the host, where tests of their own check them, or are stored in the state and never read back.
UNSEEN = ("gradients_through_time", "tree.max_depth", "labels", "teacher.memory.kind", "memory.dropout")


class Case(NamedTuple):
    preset: str
    spaces: str
    changes: dict = {}  # noqa: RUF012
    parts: str = ""
    unheeded: tuple = ()
    """Prefixes of settings that change the program, but not what it learns."""

    def __str__(self):
        return "-".join([self.preset, self.spaces, *self.parts.split()])

    def config(self):
        own = {"agent": self.changes, "python_objects": self.parts.split(), "eval_greedy": False}
        return build_config(self.preset, own)

    def declared(self):
        found = inert_settings(self.config(), facts_of(SPACES[self.spaces]))
        return {name.removeprefix("agent.") for name in found if name.startswith("agent.")}


class Value(NamedTuple):
    """What is known of an array: a digest of how it is computed, and the floats and periods that it depends on."""

    digest: int
    sources: frozenset = frozenset()


def _joined(label, values):
    return Value(hash((label, *(each.digest for each in values))), frozenset().union(*(x.sources for x in values)))


def _constant(array):
    is_key = jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key)
    return Value(hash(np.asarray(jax.random.key_data(array) if is_key else array).tobytes()))


def _follow(jaxpr, inputs):
    """JAX's own removal of dead code stops at a while loop, and every agent has some."""
    known = dict(zip(getattr(jaxpr, "jaxpr", jaxpr).invars, inputs, strict=True))
    if isinstance(jaxpr, ClosedJaxpr):
        known |= dict(zip(jaxpr.jaxpr.constvars, map(_constant, jaxpr.consts), strict=True))

    def read(variables):
        return [_constant(each.val) if isinstance(each, Literal) else known[each] for each in variables]

    for eqn in jaxpr.eqns:
        given, params = read(eqn.invars), eqn.params
        inner = [each for each in params.values() if isinstance(each, Jaxpr | ClosedJaxpr)]
        if eqn.primitive.name == "while":
            split, carried = params["cond_nconsts"], given[params["cond_nconsts"] + params["body_nconsts"] :]
            given = _follow(params["cond_jaxpr"], given[:split] + carried) + _follow(
                params["body_jaxpr"], given[split:]
            )
            given += carried
        elif eqn.primitive.name == "cond":
            given = given[:1] + [value for branch in params["branches"] for value in _follow(branch, given[1:])]
        elif len(inner) == 1 and len(getattr(inner[0], "jaxpr", inner[0]).invars) == len(given):
            results = _follow(inner[0], given)
            if eqn.primitive.name != "scan":
                known |= dict(zip(eqn.outvars, results, strict=True))
                continue
            given = results
        plain = [each for each in params.values() if isinstance(each, int | str | np.dtype)]
        whole = _joined((eqn.primitive.name, *plain), given)
        known |= {out: _joined((index, str(out.aval)), [whole]) for index, out in enumerate(eqn.outvars)}
    return read(getattr(jaxpr, "jaxpr", jaxpr).outvars)


def trace(case, settings):
    """All that a start, a tick with an update, the logs and the policies depend on."""
    spaces, parts = SPACES[case.spaces], {name: PARTS[name] for name in case.parts.split()}
    program = Program(settings, 1000, spaces, None, parts)
    structure = []

    def run(hyperparams, tick):
        own = eqx.tree_at(lambda program: program.hyperparams, program, hyperparams)
        state, agent = own.init(tick)._replace(tick=tick), own.agent
        state = own.agent_step(state, repeated(blank_step(spaces), own.copies), learn=True)
        status = agent.status(state.agent, own.clock(tick)).gauges if hasattr(agent, "status") else None
        policies = agent.policies(state.agent)
        structure.append(tuple(policies))
        return state, own.learns_next(state), agent.pace.restarts_at(own.clock(tick)), status, policies

    jaxpr = jax.make_jaxpr(run)(program.hyperparams, 0)
    inputs = [Value(hash(name), frozenset([name])) for name in sorted(program.hyperparams)]
    return _joined(structure[0], _follow(jaxpr, [*inputs, Value(0)]))


def others(settings):
    """For each size and choice, another value that is allowed. Those of floats and periods are traced."""
    traced, found = split_hyperparams(settings)[1], {}
    for name, field, value in walk(settings):
        if name in traced:
            continue
        if isinstance(value, bool):
            options = [not value]
        elif isinstance(value, str):
            options = [each for each in typing.get_args(field.type) if each != value]
        elif isinstance(value, tuple):
            options = [(*value, 2)] if name.endswith("hidden") else []
        else:
            options = [0.5, 2, 64] if value is None else [2 * value or 2, value + 1, value - 1]
        for option in options:
            with contextlib.suppress(ValueError):
                updated(settings, {name: option})
                found[name] = option
                break
    return found


@contextlib.contextmanager
def reading(settings):
    """Yields settings whose sizes and choices note that they were read, and the set of their names."""
    read, classes = set(), set()

    def marked(group, prefix):
        classes.add(type(group))
        inner = {name: marked(x, f"{prefix}{name}.") for name, x in vars(group).items() if dataclasses.is_dataclass(x)}
        return with_hyperparams(group, inner | {"_prefix": prefix})

    def get(self, name):
        # Comparing, hashing and walking settings is no use of them.
        caller = sys._getframe(1).f_code
        if caller.co_name not in ("__eq__", "__hash__", "__repr__", "walk") and name != "__dict__":
            read.add(object.__getattribute__(self, "__dict__").get("_prefix", "?") + name)
        return object.__getattribute__(self, name)

    copy = marked(settings, "")
    for cls in classes:
        cls.__getattribute__ = get
    try:
        yield copy, read
    finally:
        for cls in classes:
            del cls.__getattribute__


def disagreements(case, *, one_by_one=False):
    """The settings that do nothing in silence, and those that are said to do nothing but do something.

    A size or choice counts as used if it is read. `one_by_one` asks that changing it changes the program.
    """
    settings, declared = case.config().agent, case.declared()
    with reading(settings) as (watched, read):
        first = trace(case, watched)
    traced, changes = split_hyperparams(settings)[1], others(settings)
    names = [name for name, _, _ in walk(settings) if not name.endswith(UNSEEN)]
    used = {name for name in names if name in (first.sources if name in traced else read)}
    # A lone tree's vote has a gradient of zero, and without lives PPO's extra cut falls where one already is.
    harmless = ("vote_rate", "end_at_lost_life") if settings.name in ("ppo", "distil") else ("vote_rate",)
    used -= {name for name in declared if name.endswith(harmless) or name.startswith(case.unheeded)}
    doubted = {name: changes[name] for name in used & declared & changes.keys()}
    if one_by_one:
        for name in used & changes.keys():
            with contextlib.suppress(ValueError):
                if trace(case, updated(settings, {name: changes[name]})).digest == first.digest:
                    used.remove(name)
    elif doubted and trace(case, updated(settings, doubted)).digest == first.digest:
        used -= doubted.keys()
    return sorted(set(names) - used - declared), sorted(used & declared)
