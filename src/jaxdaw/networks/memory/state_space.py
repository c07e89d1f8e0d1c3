"""The linear recurrent unit (Orvieto et al. 2023) and S5 (Smith et al. 2023), in stacks of gated residual layers."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Key, PRNGKeyArray

from jaxdaw.networks.blocks import affine
from jaxdaw.networks.layers import Dense, LayerNorm
from jaxdaw.networks.memory.complex_state import complex_scan
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.networks.memory.stack import Stack
from jaxdaw.networks.products import product
from jaxdaw.settings import memory as settings_of

# The standard deviation of a normal draw that is cut off at 2 either way.
_TRUNCATED_STD = 0.87962566


class Ring(eqx.Module):
    """LRU's dynamics: eigenvalues that start spread evenly over a ring inside the unit circle."""

    log_fading: Float[Array, " size"]
    log_turning: Float[Array, " size"]
    log_gain: Float[Array, " size"]

    def __init__(self, settings: settings_of.LRU, key: PRNGKeyArray) -> None:
        area, angle = jax.random.uniform(key, (2, settings.size), minval=1e-6)
        low = settings.min_radius**2
        high = settings.max_radius**2
        squared_radius = jnp.clip(low + area * (high - low), 1e-6, 1 - 1e-6)
        self.log_fading = jnp.log(-jnp.log(squared_radius) / 2)
        self.log_turning = jnp.log(settings.max_phase * angle)
        self.log_gain = jnp.log1p(-squared_radius) / 2

    def decay(self) -> Complex[Array, " size"]:
        return jnp.exp(-jnp.exp(self.log_fading) + 1j * jnp.exp(self.log_turning))

    def scaled(self, write: Float[Array, "*rows parts"]) -> Float[Array, "*rows parts"]:
        return write * jnp.tile(jnp.exp(self.log_gain), 2)


class HeldSystem(eqx.Module):
    """S5's dynamics: a continuous system whose input is held over a learned step."""

    real: Float[Array, " size"]
    imaginary: Float[Array, " size"]
    log_step: Float[Array, " size"]
    clamp: bool = eqx.field(static=True)

    def decay(self) -> Complex[Array, " size"]:
        return jnp.exp(self._eigenvalues() * jnp.exp(self.log_step))

    def scaled(self, write: Float[Array, "*rows parts"]) -> Float[Array, "*rows parts"]:
        gain = jnp.expm1(self._eigenvalues() * jnp.exp(self.log_step)) / self._eigenvalues()
        real, imaginary = jnp.split(write, 2, axis=-1)
        scaled_real = gain.real * real - gain.imag * imaginary
        scaled_imaginary = gain.real * imaginary + gain.imag * real
        return jnp.concatenate([scaled_real, scaled_imaginary], axis=-1)

    def _eigenvalues(self) -> Complex[Array, " size"]:
        real = jnp.minimum(self.real, -1e-4) if self.clamp else self.real
        return real + 1j * self.imaginary


class Layer(eqx.Module):
    """One residual layer around the system `state = A state + B input`, which is read as `C state + D input`.

    `write` holds the real parts of B, then the imaginary ones. `read` holds those of the conjugate of C, and `through`
    is the diagonal of D.
    """

    dynamics: Ring | HeldSystem
    write: Float[Array, "width 2*size"]
    read: Float[Array, "2*size width"]
    through: Float[Array, " width"]
    norm: LayerNorm
    gate: Dense

    def __init__(self, dynamics: Ring | HeldSystem, write: Array, read: Array, key: PRNGKeyArray) -> None:
        width = len(write)
        through_key, gate_key = jax.random.split(key)
        self.dynamics = dynamics
        self.write = write
        self.read = read
        self.norm = LayerNorm(width)
        self.through = jax.random.normal(through_key, (width,))
        self.gate = affine(width, 2 * width, gate_key)

    def blank(self, batch: int) -> Float[Array, "batch parts"]:
        return jnp.zeros((batch, len(self.read)))

    def __call__(self, state: Array, inputs: Inputs, first: Firsts) -> tuple[Array, Outputs]:
        normed = self.norm(inputs)
        decay = self.dynamics.decay()
        written = self.dynamics.scaled(product(normed, self.write))
        states = complex_scan(decay, written, first, state)
        # S5 keeps one of each conjugate pair of states, so each counts twice.
        multiplicity = 2 if isinstance(self.dynamics, HeldSystem) else 1
        recalled = product(states, self.read) * multiplicity
        last_state = states[-1]
        hidden = jax.nn.gelu(recalled + self.through * normed)
        return last_state, inputs + jax.nn.glu(self.gate(hidden))


def lru(settings: settings_of.LRU, width: int, key: PRNGKeyArray) -> Stack:
    def layer(keys: Key[Array, " keys"]) -> Layer:
        write = jax.random.normal(keys[0], (width, 2 * settings.size)) / math.sqrt(2 * width)
        read = jax.random.normal(keys[1], (2 * settings.size, width)) / math.sqrt(settings.size)
        return Layer(Ring(settings, keys[2]), write, read, keys[3])

    return Stack([layer(keys) for keys in jax.random.split(key, (settings.layers, 4))])


def s5(settings: settings_of.S5, width: int, key: PRNGKeyArray) -> Stack:
    size = settings.size
    frequencies, basis = hippo(size // settings.blocks)
    frequencies = np.tile(frequencies, settings.blocks)
    basis = np.kron(np.eye(settings.blocks), basis)

    def layer(keys: Key[Array, " keys"]) -> Layer:
        draws = jax.random.truncated_normal(keys[0], -2, 2, (3, width, size)) / (_TRUNCATED_STD * math.sqrt(size))
        write = draws[0] @ basis.conj()
        read = (draws[1] + 1j * draws[2]) @ basis / math.sqrt(width)
        log_step = jax.random.uniform(keys[1], (size // 2,), minval=math.log(0.001), maxval=math.log(0.1))
        system = HeldSystem(
            real=jnp.full(size // 2, -0.5), imaginary=jnp.float32(frequencies), log_step=log_step, clamp=settings.clamp
        )
        write_parts = jnp.hstack([write.real, write.imag])
        read_parts = jnp.hstack([read.real, -read.imag]).T
        return Layer(system, write_parts, read_parts, keys[2])

    return Stack([layer(keys) for keys in jax.random.split(key, (settings.layers, 3))])


def hippo(size: int) -> tuple[Float[np.ndarray, " half"], Complex[np.ndarray, "size half"]]:
    """Returns one of each conjugate pair of the frequencies and eigenvectors of the normal part of HiPPO-LegS."""
    roots = np.sqrt(np.arange(size) + 0.5)
    upper = np.triu(np.outer(roots, roots), k=1)
    frequencies, basis = np.linalg.eigh(-1j * (upper - upper.T))
    return frequencies[: size // 2], basis[:, : size // 2]
