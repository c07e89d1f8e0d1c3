"""Pytrees as named NumPy arrays, the form that safetensors stores."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdaw.errors import InputError

Arrays = dict[str, np.ndarray]


def to_arrays(tree: Any, leaving_out: tuple[str, ...] = ()) -> Arrays:
    """`leaving_out` holds the starts of names."""
    return {
        _name(path): np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
        if not _name(path).startswith(leaving_out)
    }


def from_arrays(template: Any, arrays: Mapping[str, np.ndarray], left_out: tuple[str, ...] = ()) -> Any:
    """A pytree like `template`, whose leaves need only have shapes and types. Those `left_out` stay as they are."""
    names = {name for path, _ in jax.tree.leaves_with_path(template) if not (name := _name(path)).startswith(left_out)}
    if strangers := names ^ arrays.keys():
        raise InputError(f"The checkpoint does not fit this run: only one of them has {min(strangers)}.")

    def fill(path: Any, leaf: Any) -> Any:
        if (array := arrays.get(_name(path))) is None:
            return leaf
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
    """It may empty its inputs as it goes, to free their memory."""
    if len(each) == 1:
        return {name: np.asarray(array)[None] for name, array in each[0].items()}
    return {name: np.stack([arrays.pop(name) for arrays in each]) for name in list(each[0])}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
