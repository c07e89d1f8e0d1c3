"""What a compiled program tells its host to do with the copies of an environment."""

from typing import NamedTuple

from jaxtyping import Array, UInt32


class Orders(NamedTuple):
    """Those of the next tick."""

    packed: Array
    """Every copy's action, and then whether the tick cuts the episodes short."""
    restarts: UInt32[Array, "2 seeds copies"] | None = None
    """The episodes to abandon and the seeds of new ones, if the agent chooses those."""
