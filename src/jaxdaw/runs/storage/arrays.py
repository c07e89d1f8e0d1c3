"""Pytrees as named NumPy arrays, the form that safetensors stores."""

import contextlib
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdaw.core.packing import Arrays, PacksFields, named_leaves
from jaxdaw.errors import InputError


def to_arrays(tree: Any, leaving_out: Sequence[str] = ()) -> Arrays:
    """`leaving_out` holds the paths of whole fields."""
    leaves = {name: leaf for name, leaf in named_leaves(tree).items() if not is_under(name, leaving_out)}
    return {name: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf) for name, leaf in leaves.items()}


def from_arrays(template: Any, arrays: Arrays, left_out: Sequence[str] = ()) -> Any:
    """A pytree like `template`, whose leaves need only have shapes and types. Those `left_out` stay as they are."""
    leaves = named_leaves(template)
    if strangers := [name for name in leaves.keys() ^ arrays.keys() if not is_under(name, left_out)]:
        raise InputError(f"The checkpoint does not fit this run: only one of them has {min(strangers)}.")
    for name, array in arrays.items():
        leaf = leaves[name]
        wanted = jax.eval_shape(jax.random.key_data, leaf) if _is_key(leaf) else leaf
        if (array.shape, array.dtype) != (wanted.shape, wanted.dtype):
            raise InputError(
                f"The checkpoint does not fit this run: {name} is {array.dtype}{list(array.shape)} "
                f"there, but {wanted.dtype}{list(wanted.shape)} here."
            )
        leaves[name] = jax.random.wrap_key_data(jnp.asarray(array), dtype=leaf.dtype) if _is_key(leaf) else array
    return jax.tree.unflatten(jax.tree.structure(template), leaves.values())


def where_they_fit(template: Any, arrays: Arrays) -> Any:
    """A pytree like `template`, with `None` wherever `arrays` has nothing of that name, shape and type."""
    leaves = dict.fromkeys(wanted := named_leaves(template))
    for name in leaves.keys() & arrays.keys():
        with contextlib.suppress(InputError):
            leaves[name] = from_arrays({name: wanted[name]}, {name: arrays[name]})[name]
    return jax.tree.unflatten(jax.tree.structure(template), leaves.values())


def packed_nodes(tree: Any) -> dict[str, PacksFields]:
    nodes = named_leaves(tree, lambda node: isinstance(node, PacksFields))
    return {name: node for name, node in nodes.items() if isinstance(node, PacksFields)}


def repacked(template: Any, arrays: Arrays, layout: Callable[[str, list[str]], Sequence[str]]) -> Arrays:
    """`arrays`, with the fields that lie side by side in them put in the order of `template`."""
    for path, node in packed_nodes(template).items():
        if own := inside(arrays, path):
            try:
                changed = node.repacked(own, layout(path, node.field_names()))
            except KeyError as error:
                raise InputError(f"The checkpoint does not fit this run: its {path} lacks {error}.") from None
            arrays = arrays | {f"{path}.{name}": array for name, array in changed.items()}
    return arrays


def inside(arrays: Arrays, path: str) -> Arrays:
    return {name.removeprefix(f"{path}."): array for name, array in arrays.items() if name.startswith(f"{path}.")}


def is_under(name: str, paths: Sequence[str]) -> bool:
    return any(fnmatchcase(f"{name}.", f"{path}.*") for path in paths)


def rows(arrays: Arrays, row: int) -> Arrays:
    return {name: array[row] for name, array in arrays.items()}


def stacked(each: list[Arrays]) -> Arrays:
    """It may empty its inputs as it goes, to free their memory."""
    if len(each) == 1:
        return {name: np.asarray(array)[None] for name, array in each[0].items()}
    return {name: np.stack([arrays.pop(name) for arrays in each]) for name in list(each[0])}


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
