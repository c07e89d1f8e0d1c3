"""Dense layers, and layer normalisation."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, PRNGKeyArray, Real

ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh}
HIDDEN_GAIN = math.sqrt(2)
# A product with a side this short is written out by rows or columns. XLA then compiles it together with its
# neighbours, where a call into the matrix library would cost more than the arithmetic.
_THIN = 4


def _matmul(
    left: Float[Array, "rows inner"], right: Float[Array, "inner columns"], precision: str | None
) -> Float[Array, "rows columns"]:
    if len(right) <= _THIN:
        terms = [left[:, index, None] * right[index] for index in range(len(right))]
        return functools.reduce(lambda total, term: term + total, terms)
    times = functools.partial(jnp.matmul, precision=precision)
    if right.shape[1] <= _THIN and len(left) > 1:
        return jnp.stack([times(left, column) for column in right.T], axis=1)
    return times(left, right)


def _weight_gradient(
    inputs: Float[Array, "batch inputs"], gradient: Float[Array, "batch outputs"], precision: str | None
) -> Float[Array, "inputs outputs"]:
    times = functools.partial(jnp.matmul, precision=precision)
    if gradient.shape[1] <= _THIN:
        return jnp.stack([times(column, inputs) for column in gradient.T], axis=1)
    if inputs.shape[1] <= _THIN:
        return jnp.stack([times(column, gradient) for column in inputs.T])
    # XLA's fast CPU kernels refuse a transposed left operand. The barrier makes it transpose first, which
    # takes a third off a small network's update. A large input is spared by transposing the gradient instead.
    if min(inputs.shape) > 2 * gradient.shape[1] > 16:
        return jax.lax.optimization_barrier(times(jax.lax.optimization_barrier(gradient.T), inputs)).T
    return times(jax.lax.optimization_barrier(inputs.T), gradient)


def _input_gradient(
    gradient: Float[Array, "batch outputs"], weight: Float[Array, "inputs outputs"], precision: str | None
) -> Float[Array, "batch inputs"]:
    # The matrix library repacks its right operand at every call, so a large weight goes on the left.
    if min(weight.shape) >= 4 * max(len(gradient), 64):
        turned = jnp.matmul(weight, jax.lax.optimization_barrier(gradient.T), precision=precision)
        return jax.lax.optimization_barrier(turned).T
    return _matmul(gradient, weight.T, precision)


def _batched(operands: Sequence[Array], axes: Sequence[int | None], precision: str | None) -> tuple[Array, int]:
    return jax.vmap(lambda x, weights: _matmul(x, weights, precision=precision), axes)(*operands), 0


# A product's tangent is a primitive of its own, so that its transposes can be the quick forms above. A `custom_vjp`
# would do that too, but forbids forward-mode differentiation.
_tangent = Primitive("jaxdaw_product")
_tangent.def_impl(_matmul)
_tangent.def_abstract_eval(lambda left, right, precision: left.update(shape=(left.shape[0], right.shape[1])))
mlir.register_lowering(_tangent, mlir.lower_fun(_matmul, multiple_results=False))
batching.primitive_batchers[_tangent] = _batched
ad.defbilinear(
    _tangent,
    lambda out, _, weight, precision: _input_gradient(out, weight, precision),
    lambda out, inputs, _, precision: _weight_gradient(inputs, out, precision),
)
_product = jax.custom_jvp(_matmul, nondiff_argnums=(2,))


@functools.partial(_product.defjvp, symbolic_zeros=True)
def _product_and_tangent(
    precision: str | None, operands: tuple[Array, Array], tangents: tuple[Any, Any]
) -> tuple[Array, Array]:
    pairs = (tangents[0], operands[1]), (operands[0], tangents[1])
    moving = [pair for pair in pairs if not any(isinstance(x, SymbolicZero) for x in pair)]
    terms = [_tangent.bind(*pair, precision=precision) for pair in moving]
    return _product(*operands, precision), sum(terms[1:], terms[0])


def product(
    inputs: Real[Array, "*batch inputs"], weight: Float[Array, "inputs outputs"], exact: bool = True
) -> Float[Array, "*batch outputs"]:
    """It is made in the weight's precision, and comes back as float32.

    Unless it is `exact`, a GPU may round float32 to 10 bits. Feed-forward layers bear that, but a memory adds it up.
    """
    rows = inputs.reshape(-1, len(weight)).astype(weight.dtype)
    precision = "highest" if exact and weight.dtype == jnp.float32 else None
    return _product(rows, weight, precision).astype(jnp.float32).reshape(*inputs.shape[:-1], weight.shape[1])


def _orthogonal(gain: float, key: PRNGKeyArray, shape: tuple[int, int], dtype: type) -> Float[Array, "inputs outputs"]:
    """Seeds take turns, because large batches of QR decompositions can deadlock XLA's CPU threads."""
    draw = jax.nn.initializers.orthogonal(gain)
    return jax.custom_batching.sequential_vmap(lambda key: draw(key, shape, dtype))(key)


class Dense(eqx.Module):
    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " #outputs"]

    def __init__(self, inputs: int, outputs: int, initialiser: str, gain: float, key: PRNGKeyArray) -> None:
        """`gain` scales orthogonal weights, and can only shrink the others."""
        if initialiser == "uniform":
            drawn = jax.random.uniform(key, (inputs + 1, outputs), minval=-1) * inputs**-0.5
            self.weight, self.bias = min(gain, 1) * drawn[1:], drawn[0]
            return
        scaled = functools.partial(jax.nn.initializers.variance_scaling, min(gain, 1) ** 2)
        draw = {
            "orthogonal": functools.partial(_orthogonal, gain),
            "lecun": scaled("fan_in", "truncated_normal"),
            "glorot": scaled("fan_avg", "uniform"),
        }[initialiser]
        self.weight = draw(key, (inputs, outputs), jnp.float32)
        self.bias = jnp.zeros(outputs)

    def __call__(self, inputs: Float[Array, "*batch inputs"], exact: bool = True) -> Float[Array, "*batch outputs"]:
        return product(inputs, self.weight, exact) + self.bias


def standardise(features: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
    """Layer normalisation, with nothing learned."""
    centred = features - features.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)


class LayerNorm(eqx.Module):
    gain: Float[Array, " features"]
    bias: Float[Array, " features"]

    def __init__(self, size: int) -> None:
        self.gain, self.bias = jnp.ones(size), jnp.zeros(size)

    def __call__(self, features: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
        return standardise(features) * self.gain + self.bias


class MLP(eqx.Module):
    layers: list[Dense]
    norms: list[LayerNorm] | None
    activation: str = eqx.field(static=True)

    def __init__(
        self,
        widths: Sequence[int],
        activation: str,
        initialiser: str,
        output_gain: float,
        key: PRNGKeyArray,
        layer_norm: bool = False,
    ) -> None:
        gains = [HIDDEN_GAIN] * (len(widths) - 2) + [output_gain]
        self.layers = [
            Dense(widths[index], widths[index + 1], initialiser, gain, jax.random.fold_in(key, index))
            for index, gain in enumerate(gains)
        ]
        self.norms = [LayerNorm(width) for width in widths[1:-1]] if layer_norm else None
        self.activation = activation

    def __call__(self, features: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return self.layers[-1](self.hidden(features), exact=False)

    def hidden(self, features: Float[Array, "*batch inputs"]) -> Float[Array, "*batch width"]:
        for index, layer in enumerate(self.layers[:-1]):
            features = layer(features, exact=False)
            features = ACTIVATIONS[self.activation](self.norms[index](features) if self.norms else features)
        return features
