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

_PACKABLE = tuple(map(np.dtype, ("float32", "int32", "uint32", "bool", "uint8", "int8")))


@runtime_checkable
class PacksFields(Protocol):
    """A pytree whose arrays hold several fields side by side. Checkpoints record their order."""

    def field_names(self) -> list[str]: ...

    def repacked(self, arrays: Arrays, stored: Sequence[str]) -> Arrays:
        """Returns those of `arrays` that change when fields go from the `stored` order to its own.

        The first axis of each array counts the seeds.
        """
        ...


def named_leaves(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> dict[str, Any]:
    """Returns the leaves of `tree` by their dotted paths."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf=is_leaf)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def reordered(array: np.ndarray, widths: Mapping[str, int], stored: Sequence[str]) -> np.ndarray:
    """Moves the fields on the last axis of `array` from the `stored` order to that of `widths`."""
    if array.shape[-1] != sum(widths.values()):  # The check of shapes will refuse it.
        return array
    starts = {}
    start = 0
    for name in stored:
        if name in widths:
            starts[name] = start
            start += widths[name]
    columns = [starts[name] + offset for name, width in widths.items() for offset in range(width)]
    return array[..., columns]


@dataclass(frozen=True)
class Packing:
    """A packing says how pytrees of one structure become rows of words. Its tuples have an entry for each leaf."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[Any, ...]
    small: tuple[bool, ...]
    """Whether the leaf goes in the words. The others stay arrays of their own."""

    @staticmethod
    def of(items: Any, limit: int) -> "Packing":
        """Returns the packing of `items`, whose first axis counts them. Leaves of `limit` elements or fewer pack."""
        leaves, structure = jax.tree.flatten(items)
        return Packing(
            structure=structure,
            shapes=tuple(leaf.shape[1:] for leaf in leaves),
            dtypes=tuple(leaf.dtype for leaf in leaves),
            small=tuple(math.prod(leaf.shape[1:]) <= limit and leaf.dtype in _PACKABLE for leaf in leaves),
        )

    def pack(self, items: Any, xp: Any = jnp) -> Packed:
        """Packs `items` with the array library `xp`, which is `numpy` on the host."""
        words = []
        others = []
        for leaf, small in zip(jax.tree.leaves(items), self.small, strict=True):
            if small:
                flat = xp.asarray(leaf).reshape(len(leaf), -1)
                words.append(flat.view(np.int32) if _fills_a_word(flat.dtype) else flat.astype(np.int32))
            else:
                others.append(leaf)
        if not words:
            words.append(xp.zeros((len(others[0]), 0), np.int32))
        return [xp.concatenate(words, axis=1), *others]

    def packed_shapes(self, rows: int, device: Any) -> list[jax.ShapeDtypeStruct]:
        """Returns the form of what `pack` makes of so many rows."""
        fields = list(zip(self.shapes, self.dtypes, self.small, strict=True))
        words = ((sum(math.prod(shape) for shape, _, small in fields if small),), np.int32)
        arrays = [words, *((shape, dtype) for shape, dtype, small in fields if not small)]
        place = jax.sharding.SingleDeviceSharding(device)
        return [jax.ShapeDtypeStruct((rows, *shape), dtype, sharding=place) for shape, dtype in arrays]

    def unpack(self, packed: Packed) -> Any:
        """Returns the pytree that `pack` was given. The rows may have any leading axes."""
        words = packed[0]
        others = iter(packed[1:])
        leaves = []
        start = 0
        for shape, dtype, small in zip(self.shapes, self.dtypes, self.small, strict=True):
            if small:
                end = start + math.prod(shape)
                flat = words[..., start:end]
                flat = flat.view(dtype) if _fills_a_word(dtype) else flat.astype(dtype)
                leaves.append(flat.reshape((*words.shape[:-1], *shape)))
                start = end
            else:
                leaves.append(next(others))
        return jax.tree.unflatten(self.structure, leaves)


class HostPacker:
    """A quicker `Packing.pack` for NumPy arrays. Each call of it overwrites the words of the one before."""

    def __init__(self, packing: Packing, rows: int) -> None:
        self.packing = packing
        fields = list(zip(packing.shapes, packing.dtypes, packing.small, strict=True))
        words = np.zeros((rows, sum(math.prod(shape) for shape, _, small in fields if small)), np.int32)
        self.packed: list[np.ndarray] = [words]
        self._leaves: list[np.ndarray] = []
        start = 0
        for shape, dtype, small in fields:
            if small:
                end = start + math.prod(shape)
                # A narrower type has the first byte of its word, which is the lowest wherever JAX runs.
                columns = words[:, start:end].view(dtype)[:, :: 4 // dtype.itemsize]
                self._leaves.append(columns.reshape(rows, *shape))
                start = end
            else:
                self.packed.append(np.zeros((rows, *shape), dtype))
                self._leaves.append(self.packed[-1])
        self.items = packing.structure.unflatten(self._leaves)
        """These are views of `packed`, so what is written to them is packed already."""

    def __call__(self, items: Any) -> list[np.ndarray]:
        if items is self.items:
            return self.packed
        packed = self.packed[:1]
        leaves = self.packing.structure.flatten_up_to(items)
        for own, leaf, small in zip(self._leaves, leaves, self.packing.small, strict=True):
            if small:
                own[...] = leaf
            else:
                packed.append(leaf)
        return packed


def _fills_a_word(dtype: Any) -> bool:
    """Says whether a type is stored by its bits. A narrower one is widened to a word by its value."""
    return dtype.itemsize == 4
