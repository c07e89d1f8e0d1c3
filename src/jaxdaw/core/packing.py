"""Packs a pytree's small arrays into one, since addressing them costs more than moving them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

Arrays = dict[str, np.ndarray]
Packed = list[Array]
"""A matrix of 32-bit words with a row for each item, then the arrays that were left out."""


@runtime_checkable
class PacksFields(Protocol):
    """A pytree whose arrays hold several fields side by side. Checkpoints record their order."""

    def field_names(self) -> list[str]: ...

    def repacked(self, arrays: Arrays, stored: Sequence[str]) -> Arrays:
        """Those of its `arrays` that change when fields go from the `stored` order to its own. Seeds are axis 0."""
        ...


def named_leaves(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> dict[str, Any]:
    """By their dotted paths."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf=is_leaf)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def reordered(array: np.ndarray, widths: Mapping[str, int], stored: Sequence[str]) -> np.ndarray:
    """`array`, whose last axis holds fields in the `stored` order, with them in the order of `widths`."""
    order = [name for name in stored if name in widths]
    starts = dict(zip(order, np.cumsum([0, *(widths[name] for name in order)]), strict=False))
    if array.shape[-1] != sum(widths.values()):  # The check of shapes will refuse it.
        return array
    return array[..., [starts[name] + place for name, width in widths.items() for place in range(width)]]


@dataclass(frozen=True)
class Packing:
    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[Any, ...]
    small: tuple[bool, ...]

    @staticmethod
    def of(items: Any, limit: int) -> "Packing":
        """For pytrees like `items`, whose first axis counts them. Arrays of `limit` elements or fewer pack."""
        leaves, structure = jax.tree.flatten(items)
        small = tuple(math.prod(x.shape[1:]) <= limit and x.dtype in _PACKABLE for x in leaves)
        return Packing(structure, tuple(x.shape[1:] for x in leaves), tuple(x.dtype for x in leaves), small)

    def pack(self, items: Any, xp: Any = jnp) -> Packed:
        """`xp` is `numpy` on the host."""
        words, others = [], []
        for leaf, small in zip(jax.tree.leaves(items), self.small, strict=True):
            if small:
                flat = xp.asarray(leaf).reshape(len(leaf), -1)
                words.append(flat.view(np.int32) if flat.dtype.itemsize == 4 else flat.astype(np.int32))
            else:
                others.append(leaf)
        return [xp.concatenate(words or [xp.zeros((len(others[0]), 0), np.int32)], axis=1), *others]

    def host_packer(self, rows: int) -> Callable[[Any], list[np.ndarray]]:
        """A quicker `pack` for NumPy arrays. Each call overwrites the words of the one before."""
        sizes = [math.prod(shape) * small for shape, small in zip(self.shapes, self.small, strict=True)]
        words = np.zeros((rows, sum(sizes)), np.int32)
        pieces = zip(np.split(words, np.cumsum(sizes)[:-1], axis=1), self.shapes, self.dtypes, self.small, strict=True)
        slots = [
            (piece.view(dtype) if dtype.itemsize == 4 else piece).reshape(rows, *shape) if small else None
            for piece, shape, dtype, small in pieces
        ]

        def pack(items: Any) -> list[np.ndarray]:
            packed = [words]
            for slot, leaf in zip(slots, self.structure.flatten_up_to(items), strict=True):
                if slot is None:
                    packed.append(leaf)
                else:
                    slot[...] = leaf
            return packed

        return pack

    def unpack(self, packed: Packed) -> Any:
        words, others, start, leaves = packed[0], iter(packed[1:]), 0, []
        for shape, dtype, small in zip(self.shapes, self.dtypes, self.small, strict=True):
            if small:
                flat = words[..., start : start + math.prod(shape)]
                flat = flat.view(dtype) if dtype.itemsize == 4 else flat.astype(dtype)
                leaves.append(flat.reshape((*words.shape[:-1], *shape)))
                start += math.prod(shape)
            else:
                leaves.append(next(others))
        return jax.tree.unflatten(self.structure, leaves)


_PACKABLE = tuple(map(np.dtype, ("float32", "int32", "uint32", "bool", "uint8", "int8")))
