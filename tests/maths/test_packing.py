import jax
import numpy as np

from jaxdaw.core.packing import HostPacker, Packing


def test_every_way_of_packing_gives_back_the_same_bytes():
    rng = np.random.default_rng(0)
    items = {
        "floats": np.float32([[[np.nan, -0.0], [1e-40, np.inf]]] * 3),
        "flags": np.array([True, False, True]),
        "bytes": rng.integers(-128, 128, (3, 2, 3), np.int8),
        "counts": np.int32([-(2**31), 0, 2**31 - 1]),
        "image": rng.integers(0, 256, (3, 5, 5), np.uint8),
        "nothing": None,
    }
    packing = Packing.of(items, limit=6)
    for packed in (jax.jit(packing.pack)(items), packing.pack(items, np), HostPacker(packing, 3)(items)):
        assert [array.shape for array in packed] == [(3, 12), (3, 5, 5)]
        back = jax.device_get(jax.jit(packing.unpack)(packed))
        assert jax.tree.all(jax.tree.map(lambda a, b: a.dtype == b.dtype and a.tobytes() == b.tobytes(), items, back))
