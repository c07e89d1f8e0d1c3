"""Lets a tree keep its own `if` statements when the state around it is translated: its errors, lags and rate limit."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive

from jaxdaw.core.spaces import Box, RawAction, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.exports.c.costs import tree_costs
from jaxdaw.exports.c.operations import FLOAT, INT
from jaxdaw.exports.c.translation import Translation, translate
from jaxdaw.exports.c.tree import as_static_function, call_template
from jaxdaw.exports.legend import gives_integers
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.networks.trees.sparse import raw_columns
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.stateful import StatefulPolicy

_C_CALL = Primitive("c_call")
_C_CALL.def_abstract_eval(lambda *_, template, size, dtype: ShapedArray((size,), dtype))


@dataclass(frozen=True)
class _TreeCall:
    """It stands in for a tree while a batch of one is traced, and cannot be run."""

    spaces: Spaces
    template: str

    def blank_memory(self, batch: int) -> None:
        return None

    def __call__(self, memory: None, percept: Percept, key: None) -> tuple[None, Any]:
        space = self.spaces.action
        arguments = [raw_columns(percept.observation)[0]]
        if self.spaces.masked:
            arguments.append(jnp.ravel(percept.action_mask))  # pyright: ignore[reportArgumentType]
        dtype = INT if gives_integers(space) else FLOAT
        action = _C_CALL.bind(*arguments, template=self.template, size=math.prod(space.shape), dtype=dtype)[None]
        return None, RawAction(action) if isinstance(space, Box) else space.to_agent(action)


def translate_around(forest: Forest, policy: Policy, spaces: Spaces, hands_over: bool = False) -> Translation:
    """Translates the policy with a call of `act` in the place of its tree."""
    call: Any = _TreeCall(forest.spaces, call_template(forest))
    calling = dataclasses.replace(policy, inner=call) if isinstance(policy, StatefulPolicy) else call
    around = translate(calling, spaces, hands_over)
    definitions = [*around.definitions, as_static_function(forest)]
    return dataclasses.replace(around, definitions=definitions, costs=around.costs.plus(tree_costs(forest)))
