"""Pytrees as named NumPy arrays, the form that safetensors stores."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdaw.errors import InputError

Arrays = dict[str, np.ndarray]


def to_arrays(tree: Any) -> Arrays:
    return {
        _name(path): np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_arrays(template: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """A pytree like `template`, whose leaves need only have shapes and types."""
    names = {_name(path) for path, _ in jax.tree.leaves_with_path(template)}
    if strangers := names ^ arrays.keys():
        raise InputError(f"The checkpoint does not fit this run: only one of them has {min(strangers)}.")

    def fill(path: Any, leaf: Any) -> Any:
        array = arrays[_name(path)]
        wanted = jax.eval_shape(jax.random.key_data, leaf) if _is_key(leaf) else leaf
        if (array.shape, array.dtype) != (wanted.shape, wanted.dtype):
            raise InputError(
                f"The checkpoint does not fit this run: {_name(path)} is {array.dtype}{list(array.shape)} "
                f"there, but {wanted.dtype}{list(wanted.shape)} here."
            )
        return jax.random.wrap_key_data(jnp.asarray(array), dtype=leaf.dtype) if _is_key(leaf) else array

    return jax.tree.map_with_path(fill, template)


def rows(arrays: Arrays, row: int) -> Arrays:
    return {name: array[row] for name, array in arrays.items()}


def stacked(each: list[Arrays]) -> Arrays:
    return {name: np.stack([arrays[name] for arrays in each]) for name in each[0]}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
