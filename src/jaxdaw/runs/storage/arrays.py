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
    """Returns the leaves of `tree` by their dotted paths, without the fields whose paths are in `leaving_out`."""
    arrays = {}
    for name, leaf in named_leaves(tree).items():
        if not is_under(name, leaving_out):
            arrays[name] = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return arrays


def from_arrays(template: Any, arrays: Arrays, left_out: Sequence[str] = ()) -> Any:
    """Returns `template` with `arrays` for its leaves, but for those under the paths in `left_out`.

    The leaves that are replaced need only have shapes and types.
    """
    leaves = named_leaves(template)
    unmatched = [name for name in leaves.keys() ^ arrays.keys() if not is_under(name, left_out)]
    if unmatched:
        raise InputError(f"The checkpoint does not fit this run: only one of them has {min(unmatched)}.")
    for name, array in arrays.items():
        leaves[name] = _as_leaf(name, array, like=leaves[name])
    return jax.tree.unflatten(jax.tree.structure(template), leaves.values())


def where_they_fit(template: Any, arrays: Arrays) -> Any:
    """Returns a pytree like `template`, with `None` wherever `arrays` has nothing of that name, shape and type."""
    wanted = named_leaves(template)
    leaves = dict.fromkeys(wanted)
    for name in wanted.keys() & arrays.keys():
        with contextlib.suppress(InputError):
            leaves[name] = _as_leaf(name, arrays[name], like=wanted[name])
    return jax.tree.unflatten(jax.tree.structure(template), leaves.values())


def packed_nodes(tree: Any) -> dict[str, PacksFields]:
    """Returns the nodes of `tree` whose arrays hold several fields side by side, by their dotted paths."""
    nodes = named_leaves(tree, lambda node: isinstance(node, PacksFields))
    return {name: node for name, node in nodes.items() if isinstance(node, PacksFields)}


def repacked(template: Any, arrays: Arrays, layout: Callable[[str, list[str]], Sequence[str]]) -> Arrays:
    """Returns `arrays`, with the fields that lie side by side in them put in the order of `template`.

    `layout` gives the stored order of a node's fields, from the node's path and its own order.
    """
    for path, node in packed_nodes(template).items():
        stored = inside(arrays, path)
        if not stored:
            continue
        try:
            changed = node.repacked(stored, layout(path, node.field_names()))
        except KeyError as error:
            raise InputError(f"The checkpoint does not fit this run: its {path} lacks {error}.") from None
        arrays = arrays | {f"{path}.{name}": array for name, array in changed.items()}
    return arrays


def inside(arrays: Arrays, path: str) -> Arrays:
    """Returns the arrays under `path`, by their names within it."""
    prefix = f"{path}."
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def is_under(name: str, paths: Sequence[str]) -> bool:
    """Says whether `name` is one of `paths`, or lies within one. The paths may hold wildcards."""
    return any(fnmatchcase(f"{name}.", f"{path}.*") for path in paths)


def rows(arrays: Arrays, row: int) -> Arrays:
    """Returns one row of each array."""
    return {name: array[row] for name, array in arrays.items()}


def stacked(each: list[Arrays]) -> Arrays:
    """Stacks the arrays of each name on a new first axis. It may empty its inputs as it goes, to free their memory."""
    if len(each) == 1:
        return {name: np.asarray(array)[None] for name, array in each[0].items()}
    return {name: np.stack([arrays.pop(name) for arrays in each]) for name in list(each[0])}


def _as_leaf(name: str, array: np.ndarray, *, like: Any) -> Any:
    """Returns a stored array as the leaf that it stands for, and raises if its shape or type is another."""
    wanted = jax.eval_shape(jax.random.key_data, like) if _is_key(like) else like
    if array.shape != wanted.shape or array.dtype != wanted.dtype:
        raise InputError(
            f"The checkpoint does not fit this run: {name} is {array.dtype}{list(array.shape)} "
            f"there, but {wanted.dtype}{list(wanted.shape)} here."
        )
    if _is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(array), dtype=like.dtype)
    return array


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
