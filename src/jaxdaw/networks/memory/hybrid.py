"""One residual layer of each of three models, since each is the best of them at something."""

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from jaxdaw.networks.blocks import affine
from jaxdaw.networks.layers import Dense, LayerNorm
from jaxdaw.networks.memory.gated import Gated, State, gru
from jaxdaw.networks.memory.mamba2 import mamba2
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.networks.memory.stack import Stack
from jaxdaw.networks.memory.state_space import lru
from jaxdaw.settings.memory import GRU, LRU, Hybrid, Mamba2


class ResidualGRU(eqx.Module):
    """A GRU that adds to its inputs, so that the later layers still see them."""

    norm: LayerNorm
    gru: Gated
    read: Dense

    def __init__(self, size: int, width: int, key: PRNGKeyArray) -> None:
        gru_key, read_key = jax.random.split(key)
        self.norm = LayerNorm(width)
        self.gru = gru(GRU(size=size), width, gru_key)
        self.read = affine(size, width, read_key)

    def blank(self, batch: int) -> State:
        return self.gru.blank(batch)

    def __call__(self, state: State, inputs: Inputs, first: Firsts) -> tuple[State, Outputs]:
        state, recalled = self.gru(state, self.norm(inputs), first, None)
        return state, inputs + self.read(recalled)


def hybrid(settings: Hybrid, width: int, key: PRNGKeyArray) -> Stack:
    gru_key, lru_key, mamba_key = jax.random.split(key, 3)
    matrix = Mamba2(
        heads=settings.heads, keys=settings.keys, values=settings.values, layers=1, chunk_steps=settings.chunk_steps
    )
    holding = ResidualGRU(settings.gru_size, width, gru_key)
    (delaying,) = lru(LRU(size=settings.size, layers=1), width, lru_key).layers
    (counting,) = mamba2(matrix, width, mamba_key).layers
    return Stack([holding, delaying, counting])
