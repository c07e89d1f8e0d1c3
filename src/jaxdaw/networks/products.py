"""The matrix product of every layer, and its two gradients, in the forms that XLA runs fastest on a CPU."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, Real

# A product with a side this short is written out by rows or columns. XLA then compiles it together with its
# neighbours, where a call into the matrix library would cost more than the arithmetic.
_THIN = 4


def _matmul(
    left: Float[Array, "rows inner"], right: Float[Array, "inner columns"], precision: str | None
) -> Float[Array, "rows columns"]:
    if len(right) <= _THIN:
        terms = [left[:, index, None] * right[index] for index in range(len(right))]
        return functools.reduce(lambda total, term: term + total, terms)
    matmul = functools.partial(jnp.matmul, precision=precision)
    if right.shape[1] <= _THIN and len(left) > 1:
        return jnp.stack([matmul(left, column) for column in right.T], axis=1)
    return matmul(left, right)


def _weight_gradient(
    inputs: Float[Array, "batch inputs"], gradient: Float[Array, "batch outputs"], precision: str | None
) -> Float[Array, "inputs outputs"]:
    matmul = functools.partial(jnp.matmul, precision=precision)
    if gradient.shape[1] <= _THIN:
        return jnp.stack([matmul(column, inputs) for column in gradient.T], axis=1)
    if inputs.shape[1] <= _THIN:
        return jnp.stack([matmul(column, gradient) for column in inputs.T])
    # XLA's fast CPU kernels refuse a transposed left operand. The barrier makes it transpose first, which
    # takes a third off a small network's update. A large input is spared by transposing the gradient instead.
    outputs = gradient.shape[1]
    if outputs > 8 and min(inputs.shape) > 2 * outputs:
        transposed = matmul(jax.lax.optimization_barrier(gradient.T), inputs)
        return jax.lax.optimization_barrier(transposed).T
    return matmul(jax.lax.optimization_barrier(inputs.T), gradient)


def _input_gradient(
    gradient: Float[Array, "batch outputs"], weight: Float[Array, "inputs outputs"], precision: str | None
) -> Float[Array, "batch inputs"]:
    # The matrix library repacks its right operand at every call, so a large weight goes on the left.
    if min(weight.shape) >= 4 * max(len(gradient), 64):
        transposed = jnp.matmul(weight, jax.lax.optimization_barrier(gradient.T), precision=precision)
        return jax.lax.optimization_barrier(transposed).T
    return _matmul(gradient, weight.T, precision)


def _batched(operands: Sequence[Array], axes: Sequence[int | None], precision: str | None) -> tuple[Array, int]:
    """Returns the products under `vmap`, and the axis along which they are batched."""
    left, right = operands
    return jax.vmap(functools.partial(_matmul, precision=precision), in_axes=axes)(left, right), 0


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
    left, right = operands
    left_tangent, right_tangent = tangents
    terms = []
    if not isinstance(left_tangent, SymbolicZero):
        terms.append(_tangent.bind(left_tangent, right, precision=precision))
    if not isinstance(right_tangent, SymbolicZero):
        terms.append(_tangent.bind(left, right_tangent, precision=precision))
    return _product(left, right, precision), sum(terms[1:], start=terms[0])


def product(
    inputs: Real[Array, "*batch inputs"], weight: Float[Array, "inputs outputs"], exact: bool = True
) -> Float[Array, "*batch outputs"]:
    """Returns `inputs @ weight` as float32, computed in the weight's precision.

    Unless it is `exact`, a GPU may round float32 to 10 bits. Feed-forward layers bear that, but a memory adds it up.
    """
    rows = inputs.reshape(-1, len(weight)).astype(weight.dtype)
    precision = "highest" if exact and weight.dtype == jnp.float32 else None
    outputs = _product(rows, weight, precision).astype(jnp.float32)
    return outputs.reshape(*inputs.shape[:-1], weight.shape[1])
