"""A policy's weights and state, under names that do not depend on how a run happens to wrap them."""

from typing import Any

import numpy as np

from jaxdaw.core.packing import Arrays, named_leaves
from jaxdaw.policies.recurrent import ActorCarry
from jaxdaw.policies.stateful import StatefulMemory


def named_weights(policy: Any) -> Arrays:
    return {_without_wrappers(path): np.array(leaf) for path, leaf in named_leaves(policy).items()}


def named_state(memory: Any) -> Arrays:
    return {path: np.array(leaf) for path, leaf in named_leaves(_parts_of(memory)).items()}


def _without_wrappers(path: str) -> str:
    """Our wrappers hold their contents as `inner`. Within a user's own module, every name is kept."""
    ours, _, theirs = path.partition(".foreign_weights")
    return ".".join(name for name in ours.split(".") if name != "inner") + theirs


def _parts_of(memory: Any) -> dict[str, Any]:
    if isinstance(memory, StatefulMemory):
        return memory.state | {"applied_action": memory.action} | _parts_of(memory.inner)
    if isinstance(memory, ActorCarry):
        return {"memory": memory.state, "previous_action": memory.action}
    return {"memory": memory}
